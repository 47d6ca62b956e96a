"""Times `torch-i1 pack` of 512 px photographs beside the released version's, each as a whole process.

Run it from the repository's root, after `make released`: python -m benchmarks.pack. It fails if a target is missed.
"""

import argparse
import compileall
import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks._measuring import Targets
from benchmarks._trees import RELEASED, ROOT, surroundings
from tests.support.photos import photo_crops

SIZE = 512
# A JPEG that is not resized has repeats which are worth the slow search.
INPUTS = ((SIZE, "png"), (2 * SIZE, "jpg"), (SIZE, "jpg"))
SPEED_TARGET, SIZE_TARGET = 2, 1.03


def write_photographs(folder: Path, count: int, side: int, suffix: str) -> Path:
    """Each has a caption. Encoding takes as long for a repeated picture as for a new one."""
    folder.mkdir()
    distinct = [folder / f"{number}.{suffix}" for number in range(min(count, 32))]
    for path, image in zip(distinct, photo_crops(len(distinct), side), strict=True):
        image.save(path, quality=95)
    for number, path in zip(range(count), itertools.cycle(distinct)):
        if number >= len(distinct):
            shutil.copy(path, folder / f"{number}.{suffix}")
        (folder / f"{number}.txt").write_text("word " * 50)
    return folder


def pack(tree: Path, scratch: Path, *arguments: object) -> tuple[float, int]:
    """The seconds that it took, and the bytes that it wrote."""
    (folder, variables), out = surroundings(tree, scratch), scratch / "out"
    command = [sys.executable, "-m", "torch_i1", "pack", *map(str, arguments), str(out)]
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, check=True)
    seconds, size = time.perf_counter() - began, sum(shard.stat().st_size for shard in out.glob("*.tfrecord-*"))
    shutil.rmtree(out)
    return seconds, size


def copy(source: Path, scratch: Path) -> tuple[float, int]:
    """Reads the same files into one, and syncs that to the disk as `pack` does."""
    began = time.perf_counter()
    subprocess.run(["tar", "-cf", scratch / "copy.tar", "-C", source, "."], check=True)
    subprocess.run(["sync", scratch / "copy.tar"], check=True)
    seconds, size = time.perf_counter() - began, (scratch / "copy.tar").stat().st_size
    (scratch / "copy.tar").unlink()
    return seconds, size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=256, help="photographs to encode")
    parser.add_argument("--kept-count", type=int, default=3000, help="photographs for --keep-bytes")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--released", type=Path, default=RELEASED)
    args, targets = parser.parse_args(), Targets()
    compileall.compile_dir(ROOT / "torch_i1", quiet=1)  # As pip has done for the released version.
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for side, suffix in INPUTS if args.count else ():
            folder = write_photographs(scratch / f"{side}-{suffix}", args.count, side, suffix)
            # In turn, so that a busy moment hits both.
            rounds = [
                [pack(tree, scratch, folder, "--size", SIZE) for tree in (args.released, ROOT)]
                for _ in range(args.rounds)
            ]
            ratios = sorted(before[0] / now[0] for before, now in rounds)
            speed, growth = statistics.median(ratios), rounds[0][1][1] / rounds[0][0][1]
            print(
                f"From {side} px {suffix}: {args.count / statistics.median(now[0] for _, now in rounds):.0f} pictures/s"
            )
            spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f} over the rounds"
            targets.check(f"{speed:.2f} times the released speed, {spread}", f"{SPEED_TARGET}", speed >= SPEED_TARGET)
            targets.check(f"{growth:.3f} times its size", f"under {SIZE_TARGET}", growth < SIZE_TARGET)
        if not args.kept_count:
            targets.exit()
        folder = write_photographs(scratch / "kept", args.kept_count, 2 * SIZE, "jpg")
        rounds = [[pack(ROOT, scratch, folder, "--keep-bytes"), copy(folder, scratch)] for _ in range(args.rounds)]
    kept, copied = (statistics.median(size / seconds for seconds, size in each) for each in zip(*rounds, strict=True))
    spread = ", ".join(f"{theirs[0] / ours[0]:.0%}" for ours, theirs in rounds)
    print(f"--keep-bytes: {kept / 1e6:.0f} MB/s, {kept / copied:.0%} of tar and sync ({spread} in the rounds)")
    targets.exit()


if __name__ == "__main__":
    main()
