"""Feeds mutated records to the C code that checks and parses them. Usage: [seconds [first seed]]."""

import itertools
import logging
import random
import sys
import time

from tests.support.examples import compare_once

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # Each mutated name of a feature would be warned of.
    deadline = time.monotonic() + (float(sys.argv[1]) if len(sys.argv) > 1 else 60)
    seeds = itertools.count(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    taken = [
        compare_once(random.Random(seed)) for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds)
    ]
    print(f"{len(taken):,} mutated records, of which the extension took {sum(taken):,}. All agree with protobuf.")
    sys.exit(0 if any(taken) else "The extension took none.")
