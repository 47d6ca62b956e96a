"""What the stages hand to each other: a batch's worth of records at a time, in a type for each step of the way.

Spans -> Frames -> Records -> Examples -> Batch

They hold columns and byte ranges. Making and freeing a Python object for each record would be most of the time that
the loader holds the GIL.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from torch_i1.base.packed import Buffer, Packed, Slices
from torch_i1.base.records import KEY_FORMAT, corrupt_record
from torch_i1.engine.collation import Batch, Sample, to_columns
from torch_i1.errors import ConfigError, RecordError
from torch_i1.order.bucketing import Shape
from torch_i1.order.course import Draw
from torch_i1.order.hashing import Words, derive_key, for_purpose, scramble, words
from torch_i1.storage import Shard

Chunk = TypeVar("Chunk")
Row = TypeVar("Row")
Setting = TypeVar("Setting")
Fields = TypeVar("Fields", bound=tuple[Any, ...])


class Span(NamedTuple):
    """A byte range of a shard, and whose it is."""

    kind: Literal["record", "block", "shard"]
    """One record; the records that start in the range; or a whole shard, to be read in segments."""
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
    shape: Shape | None = None
    """Its bucket's height and width."""

    @property
    def key(self) -> str:
        return KEY_FORMAT % (self.fingerprint, self.shard_number, self.start)

    @property
    def where(self) -> str:
        return self.shard.where(self.start)

    def record_at(self, start: int, stop: int) -> "Span":
        """One of the records of this block or shard."""
        return Span("record", self.shard, start, stop, self.source, self.fingerprint, self.shard_number, self.salt)


class Record(NamedTuple):
    """A payload whose checksums have matched."""

    origin: Span
    payload: Buffer


class Spans(Packed[Span]):
    """The plan for one chunk: which records to read. It has a column for each field of ``Span``."""

    def __init__(self, *fields: Sequence[Any], part_of: "tuple[Spans, slice] | None" = None) -> None:
        self.fields = dict(zip(Span._fields, fields, strict=True))
        self._part_of = part_of
        self._entropy: Words | None = None
        self._rolls: dict[str, Words] = {}

    @classmethod
    def of(cls, spans: Sequence[Span]) -> Self:
        return spans if isinstance(spans, cls) else cls(*zip(*spans, strict=True))

    def __len__(self) -> int:
        return len(self.fields["start"])

    def unpack(self) -> list[Span]:
        return make_all(Span, *self.fields.values())

    def part(self, rows: slice) -> "Spans":
        """Some rows. Their random words are cut from the whole's, since NumPy's cost is per call and not per row."""
        return Spans(*[field[rows] for field in self.fields.values()], part_of=(self, rows))

    def keys(self) -> list[str]:
        parts = zip(self.fields["fingerprint"], self.fields["shard_number"], self.fields["start"], strict=True)
        return list(map(KEY_FORMAT.__mod__, parts))

    def roll(self, purpose: str) -> Words:
        """A random word for each record: a hash of the seed, the pass, the record and the purpose."""
        if self._part_of:
            whole, rows = self._part_of
            return whole.roll(purpose)[rows]
        if self._entropy is None:
            shards = scramble(words(self.fields["salt"]) ^ words(self.fields["shard_number"]))
            self._entropy = scramble(shards ^ words(self.fields["start"]))
        if purpose not in self._rolls:
            self._rolls[purpose] = for_purpose(self._entropy, purpose)
        return self._rolls[purpose]


@dataclass
class Frames:
    """Each record's stored bytes, unchecked. They are empty where the span is too long or known to be damaged."""

    spans: Spans
    data: Sequence[Buffer]


@dataclass
class Records:
    """Payloads whose checksums have matched."""

    spans: Spans
    payloads: Sequence[Buffer]

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        spans, payloads = zip(*records, strict=True)
        return cls(Spans.of(spans), payloads)

    def rows(self) -> list[Record]:
        return make_all(Record, self.spans, self.payloads)


@dataclass
class Examples:
    """Parsed records, whose images are still encoded."""

    spans: Spans
    columns: dict[str, Any]

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        """Each sample has its span as ``"origin"``."""
        columns = to_columns(samples)
        return cls(Spans.of(columns.pop("origin")), columns)

    def as_lists(self) -> dict[str, Any]:
        return {name: as_list(column) for name, column in self.columns.items()} | {"origin": self.spans.unpack()}


class BadRecord(NamedTuple):
    """A record that cannot be used. It travels as a value, since ``on_error`` decides whether it is raised."""

    span: Span
    problem: str
    error: RecordError

    @classmethod
    def corrupt(cls, span: Span, problem: str) -> Self:
        return cls(span, problem, corrupt_record(span.where, problem))

    @classmethod
    def of(cls, span: Span, error: RecordError, advice: str) -> Self:
        problem = str(error).rstrip(".")
        return cls(span, problem, type(error)(f'{span.where}: {problem}.\n{advice}, or pass on_error="skip".'))


@dataclass
class ByRow(Generic[Chunk, Row]):
    """What a stage gives when it had to go record by record. The engine deals with the bad rows, and joins the rest."""

    rows: list[Row | BadRecord]
    join: Callable[[list[Row]], Chunk]
    only_row: Callable[[Chunk], Row]
    """The reverse of ``join``, for the chunk of one record in which a filler arrives."""


def check_examples(chunk: Examples | Batch) -> Examples:
    if not isinstance(chunk, Examples):
        raise ConfigError(
            'This chunk has no "origin" column. Nodes between ExampleDecoder and ResizeCrop must pass it on, '
            "with the same rows as the other columns."
        )
    return chunk


def as_list(column: Any) -> Any:
    """A column as users see it: a plain list, with bytes for images."""
    if isinstance(column, Slices):
        return list(map(bytes, column))
    return column.unpack() if isinstance(column, Packed) else column


def rows_by(settings: Sequence[Setting], spans: Spans) -> dict[Setting, list[int]]:
    """A chunk's rows, grouped by a setting that each source has."""
    sources = spans.fields["source"]
    if len(settings) == 1:
        return {settings[0]: list(range(len(sources)))}
    by_source, groups = defaultdict(list), defaultdict[Setting, list[int]](list)
    for row, source in enumerate(sources):
        by_source[source].append(row)
    for source, rows in by_source.items():
        groups[settings[source]] += rows
    return groups


def put(column: list[Any], rows: Iterable[int], values: Iterable[Any]) -> None:
    for row, value in zip(rows, values, strict=True):
        column[row] = value


def salt_for(seed: int, fingerprint: str, epoch: int) -> int:
    return derive_key("samples", seed, fingerprint, epoch)


def make_all(kind: type[Fields], *fields: Iterable[Any]) -> list[Fields]:
    """``list(map(kind, *fields))`` for named tuples. It runs no Python for each, and so is several times as fast."""
    return list(map(tuple.__new__, repeat(kind), zip(*fields, strict=True)))
