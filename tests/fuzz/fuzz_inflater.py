"""Feeds sound and damaged streams to our inflater, with zlib as the judge. Usage: [seconds [first seed]]."""

import random

from tests.fuzz.seeds import seeds_until_deadline
from tests.image.streams import compare_once

if __name__ == "__main__":
    taken = [compare_once(random.Random(seed)) for seed in seeds_until_deadline()]
    print(f"{len(taken):,} streams and their damaged copies, of which it took {sum(taken):,}. All agree with zlib.")
