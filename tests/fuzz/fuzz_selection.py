"""Has the selection's C code verify random ranges of damaged files. Usage: [seconds [first seed]]."""

import random
import sys
import tempfile
from pathlib import Path

from tests.fuzz.seeds import seeds_until_deadline
from tests.support.mapped_files import check_ranges

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        met = [check_ranges(random.Random(seed), Path(folder, "file")) for seed in seeds_until_deadline()]
    print(f"{len(met):,} files, whose damage was met {sum(met):,} times, and reported each time.")
    sys.exit(0 if any(met) else "No damage was met.")
