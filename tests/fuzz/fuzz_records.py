"""Feeds mutated records to the C code that checks and parses them. Usage: [seconds [first seed]]."""

import itertools
import logging
import random
import sys
import time

from tests.support.examples import choose_once, compare_once

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # Each mutated name of a feature would be warned of.
    deadline = time.monotonic() + (float(sys.argv[1]) if len(sys.argv) > 1 else 60)
    seeds = itertools.count(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    taken = [
        check(random.Random(seed))
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds)
        for check in (compare_once, choose_once)
    ]
    print(f"{len(taken):,} cases, of which the extension took {sum(taken):,}. All agree with Python.")
    sys.exit(0 if any(taken) else "The extension took none.")
