"""What a filter, a join and exclusions cost: in the rate of batches, in preparing, and in starting a large job.

The shards are sparse files that hold a photograph wherever a run reads. The data are written at the first run, and
found again under build/benchmarks. They take about 3, 10 and 17 GB of disk for the three parts.
Run it from the repository's root, on two idle cores: python -m benchmarks.selection. It fails if a target is missed.
"""

import argparse
import itertools
import json
import logging
import os
import random
import shutil
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks._catalogs import RECORDS_PER_SHARD, caption_table, fill, names_of, sparse_source
from benchmarks._data import CACHE, long_caption
from benchmarks._measuring import Targets, anonymous_megabytes, in_fresh_process
from torch_i1 import I1Dataset, I1Loader, Source, Table
from torch_i1.pipes import ShardLister, SpanPlanner
from torch_i1.sources.catalog.file import FORMAT_VERSION as CATALOG_VERSION

DATA = CACHE / "selection-v1"
WHERE = "score > 9"  # Scores are even from 0 to 10.
EXCLUSIONS = 1_000_000

RATE_RECORDS, RATE_CAPTIONS, WARM_UP_BATCHES, TIMED_BATCHES = 400_000, 5, 20, 160
PREPARED_ROWS = (2_000_000, 20_000_000)
SOURCES, SOURCE_RECORDS = 11, 256 * RECORDS_PER_SHARD
ONE_RANK = {"batch_size": 64, "repeat": True}
LAST_OF_512 = ONE_RANK | {"rank": 511, "world_size": 512}
LATE_START, MEMORY_BATCHES = 2_000_000 * 64 * 512, 20
_BATCHES_AHEAD = 16

logging.getLogger("torch_i1").setLevel(logging.ERROR)


def build_once(folder: Path, build: Callable[..., None], *arguments: Any) -> Path:
    # A catalog that no longer fits, as after a move, would be made again by scanning terabytes of holes.
    done, stamp = folder / "done", f"{folder} {CATALOG_VERSION}"
    if not done.exists() or done.read_text() != stamp:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        in_fresh_process(build, folder, *arguments)
        done.write_text(stamp)
    return folder


def write_exclusions(folder: Path, records: int) -> None:
    """They take down one record in a hundred, or as many as there are names. The rest are of other datasets."""
    names = names_of(np.arange(EXCLUSIONS) * max(100, records // EXCLUSIONS))
    (folder / "takedowns.txt").write_text("\n".join(names.to_pylist()))


def selected_source(folder: Path, captions: int = 1) -> Source:
    columns = [f"caption{number + 1}" for number in range(captions)]
    table = Table(folder / "table", on="key", captions=columns, keep=["score"])
    return Source(folder / "shards", join=table, where=WHERE)


def fill_batches(data: dict[str, Any], job: dict[str, Any], batches: int, start: int = 0) -> None:
    planner = SpanPlanner(ShardLister(**data), start=start, **job)
    fill(itertools.chain(*itertools.islice(planner, batches + _BATCHES_AHEAD)))


@contextmanager
def watching_memory() -> Iterator[list[float]]:
    """Gives a list that fills with this process's anonymous megabytes, a hundred times a second."""
    samples, done = [anonymous_megabytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(anonymous_megabytes())

    (thread := threading.Thread(target=watch)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def rate_data(folder: Path, selected: bool) -> dict[str, Any]:
    if not selected:
        return {"source": folder / "shards", "cache_dir": folder}
    return {"source": selected_source(folder, RATE_CAPTIONS), "exclude": folder / "takedowns.txt", "cache_dir": folder}


def build_rate(folder: Path) -> None:
    sparse_source(folder / "shards", folder, RATE_RECORDS)
    caption_table(folder / "table", RATE_RECORDS, long_caption, RATE_CAPTIONS)
    write_exclusions(folder, RATE_RECORDS)
    for selected in (False, True):
        fill_batches(rate_data(folder, selected), ONE_RANK, WARM_UP_BATCHES + TIMED_BATCHES)


def images_per_second(folder: Path, selected: bool) -> float:
    """No record comes twice, so each lookup meets pages that this process has yet to map and verify."""
    with I1Loader(I1Dataset(**rate_data(folder, selected), **ONE_RANK)) as loader:
        times = [time.perf_counter() for _ in itertools.islice(loader, WARM_UP_BATCHES + TIMED_BATCHES)]
    return TIMED_BATCHES * ONE_RANK["batch_size"] / (times[-1] - times[WARM_UP_BATCHES - 1])


def measure_rate(targets: Targets, rounds: int) -> None:
    folder = build_once(DATA / "rate", build_rate)
    print(f"256 px batches with {WHERE}, {RATE_CAPTIONS} joined captions and {EXCLUSIONS:,} exclusions")
    runs = []
    # The first round warms the page cache. Every other one runs backwards, so that a drift favours neither.
    for number in range(1 + rounds):
        turns = (False, True)[:: -1 if number % 2 else 1]
        runs.append({selected: in_fresh_process(images_per_second, folder, selected) for selected in turns})
    plain, selected = (statistics.median(run[each] for run in runs[1:]) for each in (False, True))
    ratio = statistics.median(ratios := [run[True] / run[False] for run in runs[1:]])
    rates = f"{selected:,.0f} images/s against {plain:,.0f}"
    targets.check(f"{rates}: {ratio:.1%} ({min(ratios):.0%} to {max(ratios):.0%})", "90%", ratio >= 0.9)


def short_caption(generator: random.Random) -> str:
    return long_caption(generator)[:200]


def build_unprepared(folder: Path, rows: int) -> None:
    sparse_source(folder / "shards", folder, rows)
    caption_table(folder / "table", rows, short_caption)


def cost_of_preparing(folder: Path) -> tuple[float, float]:
    """Seconds, and the whole process's peak of anonymous megabytes."""
    shutil.rmtree(folder / "selection", ignore_errors=True)
    with watching_memory() as megabytes:
        began = time.perf_counter()
        I1Dataset(selected_source(folder), cache_dir=folder)
        seconds = time.perf_counter() - began
    shutil.rmtree(folder / "selection")
    return seconds, max(megabytes)


def measure_preparing(targets: Targets, rounds: int) -> None:
    few, many = (build_once(DATA / f"prepare-{rows}", build_unprepared, rows) for rows in PREPARED_ROWS)
    print(f"Preparing a join and a filter over {PREPARED_ROWS[1]:,} rows, with the catalog built")
    # The short run is the noisier, so it is repeated.
    small = [in_fresh_process(cost_of_preparing, few) for _ in range(min(rounds, 3))]
    few_seconds, few_megabytes = map(statistics.median, zip(*small, strict=True))
    seconds, megabytes = in_fresh_process(cost_of_preparing, many)
    targets.check(f"{seconds:.1f} s", "120", seconds < 120)
    targets.check(f"{megabytes:,.0f} MB of anonymous memory at the peak", "2,000", megabytes < 2000)
    for unit, large, little in (("s", seconds, few_seconds), ("MB", megabytes, few_megabytes)):
        measured = f"{large / little:.1f} times the {little:,.1f} {unit} of {PREPARED_ROWS[0]:,} rows"
        targets.check(measured, "12", large <= 12 * little)


def job_data(root: Path) -> dict[str, Any]:
    mixture = {selected_source(root / f"source-{number}"): 1 for number in range(SOURCES)}
    return {"source": mixture, "exclude": root / "rules/takedowns.txt", "cache_dir": root / "cache"}


def build_job_table(folder: Path) -> None:
    # Only the disk's size keeps the captions so short. A record's captions are read in one piece.
    caption_table(folder / "table", SOURCE_RECORDS, lambda generator: long_caption(generator)[:24])
    write_exclusions(folder, SOURCE_RECORDS)


def build_job_source(folder: Path, number: int) -> None:
    data = job_data(folder.parent)
    sparse_source(folder / "shards", data["cache_dir"], SOURCE_RECORDS, number=number)
    # Under another path the same files are another table, which is prepared apart.
    shutil.copytree(folder.parent / "rules/table", folder / "table", copy_function=os.link)
    I1Dataset(**data | {"source": selected_source(folder)})


def build_job(folder: Path) -> None:
    data = job_data(folder.parent)
    for start in (0, LATE_START):
        fill_batches(data, LAST_OF_512, MEMORY_BATCHES, start)
    state = I1Loader(I1Dataset(**data, **LAST_OF_512, start=LATE_START)).state_dict()
    (folder / "state.json").write_text(json.dumps(state))


def drop_from_memory(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds_to_batches(root: Path, state: dict[str, Any] | None, count: int = 1, **options: Any) -> float:
    began = time.perf_counter()
    with I1Loader(I1Dataset(**job_data(root), **LAST_OF_512, **options)) as loader:
        if state is not None:
            loader.load_state_dict(state)
        return [time.perf_counter() for _ in itertools.islice(loader, count)][-1] - began


def megabytes_for_batches(root: Path, state: dict[str, Any] | None) -> float:
    """The pictures are made tiny, since a single batch of 256 px floats is 50 MB with or without a selection."""
    with watching_memory() as megabytes:
        seconds_to_batches(root, state, MEMORY_BATCHES, size=16, dtype=torch.uint8)
    return max(megabytes) - megabytes[0]


def measure_start(targets: Targets, rounds: int) -> None:
    root = DATA / "job"
    build_once(root / "rules", build_job_table)
    for number in range(SOURCES):
        build_once(root / f"source-{number}", build_job_source, number)
    late = json.loads((build_once(root / "late", build_job) / "state.json").read_text())
    print(f"One of 512 ranks on {SOURCES * SOURCE_RECORDS:,} records, prepared but not in the page cache")
    for name, state in (("first batch", None), ("resume at step 2,000,000", late)):
        times = []
        for _ in range(min(rounds, 3)):
            drop_from_memory(root / "cache")
            times.append(in_fresh_process(seconds_to_batches, root, state))
        seconds, megabytes = statistics.median(times), in_fresh_process(megabytes_for_batches, root, state)
        targets.check(f"{name} in {seconds:.2f} s ({min(times):.2f} to {max(times):.2f})", "2", seconds < 2)
        targets.check(f"{megabytes:.0f} MB of anonymous memory", "100", megabytes < 100)


PARTS = {"rate": measure_rate, "prepare": measure_preparing, "start": measure_start}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.selection", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=31)
    args, targets = parser.parse_args(), Targets()
    for part in args.only:
        PARTS[part](targets, args.rounds)
    targets.exit()


if __name__ == "__main__":
    main()
