"""Times 256 px JPEGs read in place: tars beside TFRecords and WebDataset, and Parquet beside `datasets` streaming.

Each contender shuffles, decodes and makes float32 batches of 64, in a fresh process and from a warm page cache.
Run it from the repository's root: python -m benchmarks.in_place. It fails if a target is missed.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks._measuring import Targets, in_fresh_process
from benchmarks._raw_data import raw_copies

BATCH_SIZE, SHUFFLED, WARM_UP_BATCHES = 64, 1000, 24
# The peers' workers, and where they make floats. On two cores the first is the fastest for both.
SETTINGS = [(2, "consumer"), (2, "batch"), (3, "consumer")]


def ours(folder: Path) -> Iterable[Any]:
    from torch_i1 import I1Dataset, I1Loader

    # As many records in the stream order's buffer as in the peers'.
    dataset = I1Dataset(folder, batch_size=BATCH_SIZE, repeat=True, buffer_bytes=64 * 10**6)
    return (batch["image"] for batch in I1Loader(dataset))


def web_dataset(folder: Path, workers: int, normalise: Any) -> Iterable[Any]:
    import webdataset

    from benchmarks.peers.contenders._with_pillow import collate, consume, make_row

    dataset = (
        webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), resampled=True, shardshuffle=False)
        .shuffle(SHUFFLED, initial=SHUFFLED)
        .map(lambda sample: make_row(sample["jpg"], [sample["txt"].decode()], sample["__key__"], 256, normalise))
        .batched(BATCH_SIZE, collation_fn=partial(collate, normalise=normalise))
    )
    loader = webdataset.WebLoader(dataset, batch_size=None, num_workers=workers, multiprocessing_context="fork")
    return (batch.images for batch in consume(loader, normalise, 1))


def hugging_face(folder: Path, workers: int, normalise: Any) -> Iterable[Any]:
    """It reads only the columns that it needs, and leaves the decoding to the collation, which is its quickest way."""
    import datasets
    from torch.utils.data import DataLoader

    from benchmarks.peers.contenders._with_pillow import collate, consume, make_row

    def batch_of(rows: list[dict[str, Any]]) -> Any:
        return collate(
            [make_row(each["image"]["bytes"], [each["caption"]], each["key"], 256, normalise) for each in rows],
            normalise,
        )

    files = sorted(map(str, folder.glob("*.parquet")))
    dataset = datasets.IterableDataset.from_parquet(files, columns=["image", "caption", "key"])
    dataset = dataset.cast_column("image", datasets.Image(decode=False)).shuffle(0, buffer_size=SHUFFLED).repeat(None)
    loader = DataLoader(dataset, BATCH_SIZE, num_workers=workers, collate_fn=batch_of, multiprocessing_context="fork")
    return (batch.images for batch in consume(loader, normalise, 1))


def rate(start: Callable[[], Iterable[Any]], seconds: float) -> float:
    warnings.simplefilter("ignore")  # Of the peers' read-only arrays and numbers of workers.
    batches: Iterator[Any] = iter(start())
    for _ in range(WARM_UP_BATCHES):
        images = next(batches)
    assert tuple(images.shape) == (BATCH_SIZE, 3, 256, 256) and -1.001 < images.min() < images.max() < 1.001
    began, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        count += len(next(batches))
    batches.close()  # type: ignore[attr-defined]
    return count / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--only", choices=("tars", "parquet"))
    parser.add_argument("--all-settings", action="store_true", help="try each of the peers' settings")
    args = parser.parse_args()
    data, contenders = raw_copies(16384), {}
    peers = {"tars": ("WebDataset", web_dataset), "parquet": ("datasets", hugging_face)}
    contenders["TFRecords"] = partial(ours, data["tfrecords"])
    for kind in [args.only] if args.only else peers:
        contenders[kind] = partial(ours, data[kind])
        for workers, normalise in SETTINGS if args.all_settings else SETTINGS[:1]:
            label = f"{peers[kind][0]}, {workers} workers, floats made by the {normalise}"
            contenders[label] = partial(peers[kind][1], data[kind], workers, normalise)
    # In turn, so that a busy moment hits all of them.
    rounds = [
        {label: in_fresh_process(rate, each, args.seconds) for label, each in contenders.items()}
        for _ in range(args.rounds)
    ]
    rates = {label: statistics.median(each[label] for each in rounds) for label in contenders}
    for label, median in rates.items():
        print(f"  {label:55} {median:6,.0f} images/s  ({', '.join(f'{each[label]:,.0f}' for each in rounds)})")
    targets = Targets()
    if "tars" in rates:
        # Round by round, since the machine drifts by more than the two differ.
        shares = [each["tars"] / each["TFRecords"] for each in rounds]
        share, spread = statistics.median(shares), f"{min(shares):.0%} to {max(shares):.0%}"
        targets.check(f"Tars: {share:.0%} of TFRecords ({spread})", "90%", share >= 0.9)
    for kind in rates.keys() & peers.keys():
        lead = rates[kind] / max(each for label, each in rates.items() if label.startswith(peers[kind][0]))
        targets.check(f"{kind.title()}: {lead:.2f} times {peers[kind][0]} at its best", "2", lead >= 2)
    targets.exit()


if __name__ == "__main__":
    main()
