"""Feeds mutated records to the C code that finds, checks and parses them. Usage: [seconds [first seed]]."""

import logging
import random
import sys

from tests.fuzz.seeds import seeds_until_deadline
from tests.support.examples import choose_once, compare_once, split_once
from tests.support.scanning import compare_scans

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # Each mutated name of a feature would be warned of.
    checks = compare_once, choose_once, split_once, compare_scans
    taken = [check(random.Random(seed)) for seed in seeds_until_deadline() for check in checks]
    print(f"{len(taken):,} cases, of which the extension took {sum(taken):,}. All agree with Python.")
    sys.exit(0 if any(taken) else "The extension took none.")
