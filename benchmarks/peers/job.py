"""What the harness asks of a contender's process, and what comes back. Every environment imports this."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

BATCH_SIZE = 64
ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "benchmarks"
MEASURED_SUFFIX = ".measured"
"""Of a file beside the job's. Once it is there, the process is copying out samples, whose memory does not count."""

Settings = dict[str, Any]
Method = Literal["steady", "gil", "gil clock", "slow reads", "warm pass", "cold pass"]


class RunError(Exception):
    """A contender could not be installed or run, or gave the wrong output."""


class Batch(NamedTuple):
    images: Any
    """float32 (64, 3, size, size), as a tensor or an array. It may be a view of channels-last memory."""
    captions: list[str]
    names: list[str]


@dataclass(frozen=True)
class Inputs:
    """One dataset, in each form that a contender needs."""

    folder: str
    shards: list[str]
    indexes: list[str]
    """DALI's format: a line of "offset length" for each record."""
    tars: list[str]
    sources: list[str]
    """Folders of links to the shards, for a mixture. Each has another number of them, and so an order of its own."""
    table: str
    """Parquet, with each record's name, its first and last caption, and a score that is 0 for every tenth."""
    cache_dir: str
    records: int
    shape: tuple[int, int]
    """The stored images' height and width."""
    is_jpeg: bool

    def covering(self, size: int) -> tuple[int, int]:
        """The height and width that an image is resized to before its middle is cropped."""
        return size, round(size * self.shape[1] / self.shape[0])

    @property
    def shuffle_buffer(self) -> int:
        """The encoded records that a streaming peer shuffles among."""
        return min(1000, self.records // 2)

    def total_bytes(self) -> int:
        return sum(Path(shard).stat().st_size for shard in self.shards)

    def spans(self) -> list[tuple[str, int, int]]:
        """The shard, offset and length of each record's payload."""
        return [
            (shard, int(offset) + 12, int(length) - 16)
            for shard, index in zip(self.shards, self.indexes, strict=True)
            for offset, length in map(str.split, Path(index).read_text().splitlines())
        ]


@dataclass(frozen=True)
class Job:
    entry: str
    """``module:function`` in ``contenders``. It takes the inputs, the size and the settings, and yields batches."""
    settings: Settings
    inputs: Inputs
    size: int
    cores: list[int]
    method: Method
    warm_up: float
    seconds: float


class Sample(NamedTuple):
    """Enough of one row of a batch to check it."""

    name: str
    caption: str
    image: bytes
    """float32, channels last."""


@dataclass
class Measurement:
    images: int
    seconds: float
    cpu_seconds: float
    first_batch_seconds: float
    peak_bytes: int = 0
    details: dict[str, float] = field(default_factory=dict)
    """What the method adds."""
    names: list[str] = field(default_factory=list)
    """Those of the last batch."""
    samples: list[Sample] = field(default_factory=list)
