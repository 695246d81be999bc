import pytest

from runwatch.core.model.hosts import TargetState, Usage
from runwatch.tui.targets.outline import Outline, WordFilter
from runwatch.tui.targets.usage import memory_part, memory_text, sparkline
from tests.tui.targets.fleet import container, host

LISTINGS = [
    host("eu", "shop-web-10", "shop-web-2", "shop-db-1", "Cache"),
    host("us", container("us", "backup", state=TargetState.STOPPED), "cron"),
]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", "shop-db-1 shop-web-2 shop-web-10 Cache cron backup"),
        ("  WEB ", "shop-web-2 shop-web-10"),
        ("cache,cron", "Cache cron"),
        ("postgres", "shop-db-1"),
        ("us/ !stopped", "cron"),
        ("eu/*-?", "shop-db-1 shop-web-2"),
        ("c*", "Cache cron"),
        ("cron ! ,", "cron"),
        ("[*", ""),
    ],
)
def test_a_filter_leaves_these_targets_in_this_order(text, names):
    assert [target.name for target in Outline(LISTINGS, WordFilter(text)).targets] == names.split()


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0.0 KiB"), (1023 << 10, "1.0 MiB"), (512 << 20, "512 MiB"), (3 << 29, "1.5 GiB")]
)
def test_memory_is_written_in_binary_units(size, text):
    assert memory_text(size) == text


def test_memory_near_its_limit_shows_without_colour():
    assert memory_part(Usage(0, 95 << 20, 100 << 20))[0] == "!95.0 MiB"


def test_the_history_of_cpu_is_drawn_against_one_core_or_its_peak():
    assert (sparkline([0, 2, 100]), sparkline([100, 700])) == ("▁▁█", "▂█")
