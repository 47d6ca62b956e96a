"""Memory over ten passes, and at ten times the data, for float32 batches of 64 photographs of 256 px.

Run it from the repository's root: python -m benchmarks.memory. It fails if memory grows.
"""

import multiprocessing
import statistics
import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from torch.utils.data import DataLoader

from benchmarks._data import photo_shards
from benchmarks._measuring import Targets, anonymous_megabytes, in_fresh_process, link_shards
from torch_i1 import I1Dataset, I1Loader

RECORDS, SHARDS = 2048, 16
# How many batches are in flight varies from moment to moment, and one of them is 50 MB.
ALLOWANCE_MB = 64 * 3 * 256 * 256 * 4 / 1e6
LOADERS = {
    "I1Loader": lambda folder, **options: I1Loader(I1Dataset(folder, batch_size=64, **options)),
    "I1Loader, 2 workers": lambda folder, **options: I1Loader(
        I1Dataset(folder, batch_size=64, **options), num_workers=2
    ),
    "DataLoader, 2 persistent workers": lambda folder, **options: DataLoader(
        I1Dataset(folder, **options), batch_size=64, num_workers=2, persistent_workers=True
    ),
}


def megabytes_during(batches: Iterable[object]) -> float:
    """The median, over the batches, of the sum over this process and its workers."""
    workers = multiprocessing.active_children
    return statistics.median(
        anonymous_megabytes() + sum(anonymous_megabytes(each.pid) for each in workers()) for _ in batches
    )


def ten_passes(name: str, folder: Path, cache: Path) -> list[float]:
    multiprocessing.set_start_method("fork", force=True)
    loader = LOADERS[name](folder, cache_dir=cache)
    return [megabytes_during(loader) for _ in range(10)]


def one_long_loop(name: str, folder: Path, cache: Path) -> float:
    """Buffers are made as a loop comes to need them, so two datasets compare only over the same steps."""
    multiprocessing.set_start_method("fork", force=True)
    return megabytes_during(islice(LOADERS[name](folder, cache_dir=cache, repeat=True), 10 * RECORDS // 64))


def main() -> None:
    photos, targets = photo_shards(RECORDS, 256, shards=SHARDS), Targets()
    flat = f"at most one batch more, {ALLOWANCE_MB:.0f} MB"
    with tempfile.TemporaryDirectory() as scratch:
        cache, tenfold = Path(scratch, "cache"), link_shards(Path(scratch, "tenfold"), photos, 10 * SHARDS)
        for name in LOADERS:
            passes = in_fresh_process(ten_passes, name, photos, cache)
            small, large = (in_fresh_process(one_long_loop, name, folder, cache) for folder in (photos, tenfold))
            print(f"{name}, MB in each pass over {RECORDS:,} records: {', '.join(f'{each:,.0f}' for each in passes)}")
            growth, excess = statistics.mean(passes[-3:]) - statistics.mean(passes[:3]), large - small
            targets.check(
                f"{growth:+,.0f} MB from the first three passes to the last three", flat, growth <= ALLOWANCE_MB
            )
            targets.check(f"{excess:+,.0f} MB at ten times the records", flat, excess <= ALLOWANCE_MB)
    targets.exit()


if __name__ == "__main__":
    main()
