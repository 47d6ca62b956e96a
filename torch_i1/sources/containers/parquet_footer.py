"""A Parquet file's footer: where its row groups are, and which columns it has."""

from collections import OrderedDict
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from torch_i1.base.records import ReadRange
from torch_i1.base.wording import one_line
from torch_i1.storage import Shard
from torch_i1.tfrecord.impostors import IMPOSTOR_BYTES, name_impostor

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_MAGIC = b"PAR1"
_TAIL_BYTES = 2**16
_MOST_FOOTER_BYTES = 2**28
_KEPT_BYTES = 64 * 2**20
# A schema's and a list's own objects, roughly.
_ENTRY_BYTES = 2**14


class RowGroup(NamedTuple):
    number: int
    rows: range
    """Counted through the file."""
    start: int
    stop: int
    """The bytes of its columns."""
    size: int
    """Those, or its bytes once decompressed if they are more."""


class Footer(NamedTuple):
    content: bytes
    """As stored, since pyarrow's form of it takes several times the memory."""
    schema: "pa.Schema"
    groups: list[RowGroup]
    """Those that have rows."""

    def metadata(self) -> "pq.FileMetaData":
        return _parse(self.content)


_recent: OrderedDict[tuple[str, int, str], Footer] = OrderedDict()


def read_footer(shard: Shard, read: ReadRange) -> Footer:
    """Raises ValueError if it is absent or damaged. Recent ones are kept, so that each block need not fetch its own."""
    import pyarrow as pa

    if footer := _recent.get(key := (shard.path, shard.size, shard.stamp)):
        return footer
    content = _read_content(shard, read)
    try:
        metadata = _parse(content)
        footer = Footer(content, metadata.schema.to_arrow_schema(), _groups_of(metadata))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"the Parquet file's footer is damaged ({one_line(error)})") from None
    if not all(0 <= group.start < group.stop <= shard.size for group in footer.groups):
        raise ValueError("the Parquet file's footer is damaged: it names bytes that the file does not have")
    if shard.stamp:
        # The files of one dataset have footers of about one size. No lock is taken, since a fork may come at any time.
        while len(_recent) > _KEPT_BYTES // (len(content) + _ENTRY_BYTES):
            with suppress(KeyError):
                _recent.popitem(last=False)
        _recent[key] = footer
    return footer


def _parse(content: bytes) -> "pq.FileMetaData":
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pq.read_metadata(pa.BufferReader(content))


def _read_content(shard: Shard, read: ReadRange) -> bytes:
    """With the eight bytes that end the file, and enough before it to pass for a file."""
    tail = bytes(read(max(0, shard.size - _TAIL_BYTES), shard.size))
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(_MAGIC) or length > min(shard.size, _MOST_FOOTER_BYTES):
        head = bytes(read(0, min(shard.size, IMPOSTOR_BYTES)))
        if head.startswith(_MAGIC):
            raise ValueError("the Parquet file is cut off: it has no footer")
        impostor = name_impostor(head)
        raise ValueError(f"it is not a Parquet file: {impostor}" if impostor else "it is not a Parquet file")
    return _MAGIC + (tail[-length:] if length <= len(tail) else bytes(read(shard.size - length, shard.size)))


def _groups_of(metadata: "pq.FileMetaData") -> list[RowGroup]:
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    firsts, found = list(accumulate((group.num_rows for group in groups), initial=0)), []
    for number, group in enumerate(groups):
        ranges = [_range_of(group.column(place)) for place in range(group.num_columns)]
        if ranges and group.num_rows:
            start, stop = min(start for start, _ in ranges), max(stop for _, stop in ranges)
            rows = range(firsts[number], firsts[number + 1])
            found.append(RowGroup(number, rows, start, stop, max(stop - start, group.total_byte_size)))
    return found


def _range_of(column: Any) -> tuple[int, int]:
    """Some writers give 0 for the offset of a dictionary that they do not have."""
    start = min(filter(None, (column.dictionary_page_offset, column.data_page_offset)), default=0)
    return start, start + column.total_compressed_size
