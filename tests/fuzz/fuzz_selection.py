"""Has the selection's C code verify and read random ranges of damaged files. Usage: [seconds [first seed]]."""

import random
import sys
import tempfile
from pathlib import Path

from tests.fuzz.seeds import seeds_until_deadline
from tests.support.mapped_files import check_ranges, take_items

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path, uses = Path(folder, "file"), (check_ranges, take_items)
        met = [use(random.Random(seed), path) for seed in seeds_until_deadline() for use in uses]
    print(f"{len(met):,} files, whose damage was met {sum(met):,} times, and reported each time.")
    sys.exit(0 if any(met) else "No damage was met.")
