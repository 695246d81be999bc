"""Names for sandboxes that were given none."""

import random

ADJECTIVES = """
    able airy amber bold brave brisk calm clear cool crisp deft eager early even fair fine fleet fond fresh
    glad grand hardy keen kind light lively lucid mellow merry mild neat nimble plain proud quick quiet
    rapid ready rosy sharp sleek snug solid spry steady sunny swift tidy vivid warm
"""
NOUNS = """
    acorn anchor arch aspen basin beacon birch bridge brook canyon cedar cliff cloud comet coral cove crane
    delta dune falcon fern field fjord forest glade grove heron island lagoon lantern maple meadow mesa
    moss oasis orbit otter pebble pine pond prairie reef ridge river spruce summit tide valley willow wren
"""


def random_name(*, numbered: bool = False) -> str:
    name = f"{random.choice(ADJECTIVES.split())}-{random.choice(NOUNS.split())}"
    return f"{name}-{random.randrange(10_000)}" if numbered else name
