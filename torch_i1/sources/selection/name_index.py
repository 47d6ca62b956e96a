"""Finding a name's row among any number of them, by reading two pages of mapped files.

A name stands for its MD5, which DuckDB and Python both compute. Its 128 bits do not collide by chance. The entries
are sorted by it, and a directory says where those with the same leading bits start.

Names are hashed with their accents composed, since macOS takes those of a file's name apart.
"""

import hashlib
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from torch_i1.sources.selection import database
from torch_i1.sources.selection.cache import Draft, Result
from torch_i1.sources.selection.columns import ColumnWriter, StoredColumn
from torch_i1.sources.selection.mapped import Integers, Ranges, spread

try:
    import torch_i1.sources.selection.native as native
except ImportError:
    native = None  # type: ignore[assignment]

if TYPE_CHECKING:
    import pyarrow as pa

Hashes: TypeAlias = NDArray[np.uint64]
"""Of shape (names, 2): the high and the low half of each MD5."""

EXAMPLES = 3
_ENTRY = np.dtype([("high", "<u8"), ("low", "<u8"), ("row", "<i8")])
_ENTRIES_AT_ONCE = 1 << 19
_WORTH_A_QUERY = 4096


def hash_names(names: Iterable[str]) -> Hashes:
    # Copying a hash is quicker than having OpenSSL set up a new one.
    empty, digests = hashlib.md5(usedforsecurity=False), []
    for name in names:
        (md5 := empty.copy()).update(unicodedata.normalize("NFC", name).encode("utf-8", "replace"))
        digests.append(md5.digest())
    return _halves(b"".join(digests))


def hash_column(names: "pa.Array") -> Hashes:
    """As ``hash_names``, three times as fast on a long column. It must hold no NULL."""
    if len(names) < _WORTH_A_QUERY:
        return hash_names(names.to_pylist())
    import pyarrow as pa
    import pyarrow.compute as pc

    with database.cursor() as cursor:
        digests = pa.table(cursor.from_arrow(pa.table({"name": names})).project("unhex(md5(name))")).column(0)
    hashes = _halves(digests.cast(pa.binary(16)).combine_chunks().buffers()[1][: 16 * len(names)])
    if len(others := pc.indices_nonzero(pc.invert(pc.string_is_ascii(names)))):
        hashes[others.to_numpy()] = hash_names(names.take(others).to_pylist())
    return hashes


def _halves(digests: Any) -> Hashes:
    return np.frombuffer(digests, ">u8").astype(np.uint64).reshape(-1, 2)


class NameIndex:
    """The distinct names of some rows. A name's *place* is its number among them, in the order of their hashes."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.count: int = result.facts["count"]
        self.unnamed: int = result.facts["unnamed"]
        """The rows whose name is NULL or empty."""
        self.digest: str = result.facts["digest"]
        """Depends on the set of names alone."""
        self._entries, self._directory = result.files["entries"], result.files["directory"]
        self._numbers = self._entries.unverified("<u8")
        self._shift = np.uint64(64 - result.facts["bits"])

    def find(self, hashes: Hashes) -> tuple[Integers, Integers]:
        """Each name's place and row, or -1 and -1."""
        ranges = self._directory.take_ranges((hashes[:, 0] >> self._shift).view(np.int64))
        self._entries.check(ranges * _ENTRY.itemsize)
        return match_hashes(self._numbers, ranges, hashes)

    def names_at(self, places: Integers) -> list[str]:
        return StoredColumn(self.result, "names", "text").texts(self._entries.take(_ENTRY, places)["row"])

    def examples(self) -> list[str]:
        return self.names_at(np.arange(min(self.count, EXAMPLES)))

    def read_ahead(self) -> None:
        self._entries.read_ahead()
        self._directory.read_ahead()


def match_hashes(entries: NDArray[np.uint64], ranges: Ranges, hashes: Hashes) -> tuple[Integers, Integers]:
    """Looks for each hash among its own range of the entries, which are three numbers each."""
    places, rows = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.int64)
    if native:
        native.match_hashes(entries, ranges, np.ascontiguousarray(hashes), places, rows)
        return places, rows
    starts, stops = ranges.T
    candidates, owners = spread(starts, stops - starts), np.arange(len(hashes)).repeat(stops - starts)
    found = entries.reshape(-1, 3)[candidates]
    hits = (found[:, :2] == hashes[owners]).all(axis=1)
    places[:] = rows[:] = -1
    places[owners[hits]], rows[owners[hits]] = candidates[hits], found[hits, 2]
    return places, rows


def write_name_index(draft: Draft, batches: Iterable["pa.Array"]) -> dict[str, Any]:
    """Indexes a column of text, in bounded memory. NULL and empty cells are counted, and match nothing.

    Of rows with one name, the first is indexed. The facts count the others, and give the rows of a few.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    names, rows, named = ColumnWriter(draft, "names", "text"), 0, 0
    unsorted = draft.scratch / "entries"
    with unsorted.open("wb") as file:
        for batch in batches:
            batch = batch.cast(pa.large_string()).fill_null("")
            names.write(batch)
            filled = np.flatnonzero(pc.binary_length(batch).to_numpy())
            file.write(np.column_stack([hash_column(batch)[filled], (filled + rows).astype(np.uint64)]).tobytes())
            rows, named = rows + len(batch), named + len(filled)
    # A bucket then holds one to two entries on average.
    bits = max(named.bit_length() - 1, 1)
    writer = _SortedWriter(draft, bits)
    for entries in _in_order(draft):
        writer.write(entries)
    return writer.finish() | {"bits": bits, "rows": rows, "unnamed": rows - named}


def _in_order(draft: Draft) -> Iterator[NDArray[np.uint64]]:
    import pyarrow as pa

    columns = ("high", "low", "number")
    schema = pa.schema([(name, pa.uint64()) for name in columns])

    def unsorted() -> Iterator["pa.RecordBatch"]:
        with (draft.scratch / "entries").open("rb") as file:
            while data := file.read(_ENTRIES_AT_ONCE * _ENTRY.itemsize):
                yield pa.record_batch(list(np.frombuffer(data, np.uint64).reshape(-1, 3).T.copy()), schema=schema)

    with database.sorter(draft.scratch / "spill") as connection:
        ordered = connection.from_arrow(pa.RecordBatchReader.from_batches(schema, unsorted())).order(", ".join(columns))
        for batch in pa.RecordBatchReader.from_stream(ordered):
            if len(batch):
                yield np.column_stack([column.to_numpy() for column in batch.columns])


class _SortedWriter:
    """Writes the entries and the directory from sorted entries, and passes over names that repeat."""

    def __init__(self, draft: Draft, bits: int) -> None:
        self._entries, self._directory, self._bits = draft.file("entries"), draft.file("directory"), bits
        self._count = self._next_bucket = self._repeats = 0
        self._last = np.empty((0, 3), np.uint64)
        self._examples: list[list[int]] = []
        self._digest = hashlib.sha256()

    def write(self, entries: NDArray[np.uint64]) -> None:
        run = np.concatenate([self._last, entries])
        again = np.flatnonzero((run[1:, 0] == run[:-1, 0]) & (run[1:, 1] == run[:-1, 1]))
        self._examples += [run[n : n + 2, 2].tolist() for n in again[: EXAMPLES - len(self._examples)]]
        self._repeats += len(again)
        entries, self._last = np.delete(entries, again + 1 - len(self._last), axis=0), entries[-1:]
        buckets = (entries[:, 0] >> np.uint64(64 - self._bits)).astype(np.int64)
        if len(entries):
            self._directory.write(self._count + buckets.searchsorted(np.arange(self._next_bucket, buckets[-1] + 1)))
            self._count, self._next_bucket = self._count + len(entries), int(buckets[-1]) + 1
            self._entries.write(entries)
            self._digest.update(entries[:, :2].tobytes())

    def finish(self) -> dict[str, Any]:
        self._directory.write(np.full(2**self._bits + 1 - self._next_bucket, self._count))
        digest = self._digest.hexdigest()[:32]
        return {"count": self._count, "digest": digest, "repeats": self._repeats, "repeated_rows": self._examples}
