"""What travels down a chain before it becomes a batch."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from torch_i1.errors import ConfigError
from torch_i1.order.global_order import Draw
from torch_i1.order.hashing import Words, derive_key, for_purpose, scramble, words
from torch_i1.storage import Shard
from torch_i1.tfrecord.framing import Buffer

Columns: TypeAlias = dict[str, Any]


class Span(NamedTuple):
    """A byte range of a shard, and whose it is."""

    kind: Literal["record", "block", "shard"]
    """One record; the records that start in the range; or a whole shard, to be read in pieces."""
    shard: Shard
    start: int
    stop: int
    source: int
    """The index in the mixture."""
    fingerprint: str
    shard_number: int
    salt: int
    """Stands for the seed, the source and the pass in each random choice about these records."""
    draw: Draw | None = None
    """In the global order, the slot that the record fills."""
    attempt: int = 0
    """Above zero for a filler."""
    problem: str | None = None
    """What the index knows to be wrong here."""

    @property
    def key(self) -> str:
        return f"{self.fingerprint}-{self.shard_number:05d}-{self.start}"

    @property
    def where(self) -> str:
        return self.shard.where(self.start)


class Record(NamedTuple):
    """A payload whose checksums have matched."""

    origin: Span
    payload: Buffer


def salt_for(seed: int, fingerprint: str, epoch: int) -> int:
    return derive_key("samples", seed, fingerprint, epoch)


def origins_of(chunk: Columns) -> Sequence[Span]:
    if "origin" not in chunk:
        raise ConfigError(
            'This chunk has no "origin" column. Nodes between ExampleDecoder and ResizeCrop must pass it on, '
            "with the same rows as the other columns."
        )
    origins: Sequence[Span] = chunk["origin"]
    return origins


class Dice:
    """Random words for a chunk's records: a hash of the seed, the pass, the record and the purpose."""

    def __init__(self, origins: Sequence[Span]) -> None:
        shards = scramble(words([origin.salt ^ origin.shard_number for origin in origins]))
        self._entropy = scramble(shards ^ words([origin.start for origin in origins]))

    def roll(self, purpose: str) -> Words:
        return for_purpose(self._entropy, purpose)
