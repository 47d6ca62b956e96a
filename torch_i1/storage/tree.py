"""The little that choosing shards needs to know about a place that holds files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from torch_i1.storage.shard import Shard
from torch_i1.tfrecord.framing import sniff_compression

HEAD_BYTES = 64
THREADS = 16


class Entry(NamedTuple):
    path: str
    is_folder: bool
    size: int = 0
    stamp: str = ""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Tree(ABC):
    """A disk, a bucket or a Hub commit. Paths are separated by slashes, and hold no patterns."""

    revision = ""

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """What is at `path`, or None where there is certainly nothing."""

    @abstractmethod
    def children(self, folder: str) -> list[Entry]:
        """A folder's entries, in any order."""

    @abstractmethod
    def describe(self, path: str) -> str:
        """The path as messages show it."""

    @abstractmethod
    def shard(self, entry: Entry) -> Shard:
        """A file as a shard whose compression is not known yet."""

    @abstractmethod
    def head(self, shard: Shard, length: int) -> bytes:
        """A file's first bytes."""

    def identity(self, shard: Shard) -> str:
        """Equal for two ways to name one file."""
        return shard.url

    def stat_all(self, paths: Sequence[str]) -> list[Entry | None]:
        return [self.stat(path) for path in paths]

    def sniff(self, shards: Sequence[Shard]) -> list[Shard]:
        """The same shards, with their compression told from their content."""

        def sniff_batch(batch: Sequence[Shard]) -> list[Shard]:
            return [self.sniff_one(shard) for shard in batch]

        # In batches, because a future for each of thousands of local files costs more than its read.
        step = len(shards) // (4 * THREADS) + 1
        batches = [shards[start : start + step] for start in range(0, len(shards), step)]
        with ThreadPoolExecutor(THREADS, "torch_i1-list") as pool:
            return [shard for batch in pool.map(sniff_batch, batches) for shard in batch]

    def sniff_one(self, shard: Shard) -> Shard:
        compression = shard.size and sniff_compression(self.head(shard, min(shard.size, HEAD_BYTES)))
        return replace(shard, compression=compression) if compression else shard
