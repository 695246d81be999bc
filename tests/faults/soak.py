"""The fault suite at length: `python -m tests.faults.soak [FAULTS [SEED]]`."""

import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from itertools import count

from tests import sites
from tests.faults.trial import ANYWHERE, OVER_SSH, trial
from tests.lab import images
from tests.lab.lab import Lab
from tests.waiting import until


def main(wanted=1000, seed="soak"):
    began, injected, failures, hits = time.monotonic(), Counter(), 0, 0
    with Lab() as lab, ExitStack() as stack:

        def site(*options, **keywords):
            home = stack.enter_context(tempfile.TemporaryDirectory())
            return stack.enter_context(sites.opened(home, *options, **keywords))

        hardened = (images.GNU, *sites.HARDENED, "--workdir", "/dev/shm")
        containers = [(images.BUSYBOX,), (images.BASH,), (images.NOSHELL,), hardened]
        near = [site(), *(site(lab, *container) for container in containers)]
        far = [site(lab, *container, over_ssh=True) for container in containers]
        for number in count():
            if hits >= int(wanted):
                break
            chance = random.Random(f"{seed}-{number}")
            place = chance.choice(near + far * 2)
            faults = chance.choices(OVER_SSH if place in far else ANYWHERE, k=4)
            injected.update(fault.__name__ for fault in faults)
            try:
                hits += trial(place, f"{seed}-{number}", faults)
            except Exception:
                failures += 1
                print(
                    f"trial {seed}-{number} failed in {place.target}:\n{traceback.format_exc()}", flush=True
                )
        for place in near[1:] + far:
            place.client.stop_supervisor()
            place.run(":")  # a new runner clears away any that a break left idle
            try:
                until(lambda: not place.leftovers())  # noqa: B023
            except AssertionError:
                failures += 1
                print(f"left in {place.target}:\n{place.leftovers()}")
    print(", ".join(f"{name.replace('_', ' ')}: {times}" for name, times in sorted(injected.items())))
    minutes = (time.monotonic() - began) / 60
    print(f"{injected.total()} faults, {hits} of them with a run unfinished; {3 * number} runs; ", end="")
    print(f"{failures} failures; {minutes:.0f} minutes")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
