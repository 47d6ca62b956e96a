"""Times `torch-i1 verify` beside `cat`, both from a warm page cache, each as a whole process.

Run it from the repository's root: python -m benchmarks.verify. It fails if the target is missed.
The default size makes Python's start, which is also shown, a small part of the time.
"""

import argparse
import io
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.photos import photo_crops
from torch_i1.tfrecord.example import serialize_example
from torch_i1.tfrecord.writer import shard_name, write_shard

TARGET = 0.5
VERIFY = [sys.executable, "-m", "torch_i1", "verify"]


def write_dataset(folder: Path, total_bytes: float, shards: int, size: int) -> int:
    """Returns the number of records. A checksum takes as long for a repeated picture as for a new one."""
    payloads = []
    for number, image in enumerate(photo_crops(16, size)):
        image.save(file := io.BytesIO(), "PNG")
        payloads.append(
            serialize_example({"image": file.getvalue(), "caption": "word " * 200, "image_name": f"{number}"})
        )
    count = max(1, round(total_bytes / shards / statistics.mean(map(len, payloads))))
    for number in range(shards):
        write_shard(folder / shard_name(number, shards), itertools.islice(itertools.cycle(payloads), count))
    return count * shards


def seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8, help="must fit in free memory (default: 8)")
    parser.add_argument("--shards", type=int, default=32)
    parser.add_argument("--size", type=int, default=256, help="of the pictures, in pixels")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", help="where to write the data (default: the temporary folder)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        data, tiny = Path(name, "data"), Path(name, "tiny")
        records = write_dataset(data, args.gigabytes * 1e9, args.shards, args.size)
        write_dataset(tiny, 1, 1, 16)
        total = sum(shard.stat().st_size for shard in data.iterdir())
        # This also warms the cache.
        report = json.loads(subprocess.run([*VERIFY, "--json", data], capture_output=True, check=True).stdout)
        assert report["sources"][0]["records"] == records
        commands = {
            "cat": ["cat", *map(str, sorted(data.iterdir()))],
            "verify": [*VERIFY, str(data)],
            "verify --threads 1": [*VERIFY, "--threads", "1", str(data)],
            "start": [*VERIFY, str(tiny)],
        }
        # In turn, so that a busy moment hits all of them.
        rounds = [{label: seconds(command) for label, command in commands.items()} for _ in range(args.repeats)]
    medians = {label: statistics.median(times[label] for times in rounds) for label in commands}
    print(f"{total / 1e9:.1f} GB, {records:,} records, {args.shards} shards; medians of {args.repeats} runs")
    print(f"Starting alone takes {medians.pop('start'):.2f} s, which the times of verify include.")
    for label, median in medians.items():
        print(f"  {label:20} {median:6.2f} s  {total / median / 1e9:5.2f} GB/s  {medians['cat'] / median:4.2f} of cat")
    met = medians["cat"] / medians["verify"] >= TARGET
    print(f"Target, {TARGET} of cat's speed or better: {'met' if met else 'MISSED'}")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
