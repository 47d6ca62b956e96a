"""The scanner of a Parquet file with a column of pictures. Only using it imports pyarrow."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_i1.base.packed import Buffer
from torch_i1.base.records import OVER_LIMIT, UNUSABLE, Found, ReadRange, Segment
from torch_i1.base.wording import one_line
from torch_i1.errors import ConfigError
from torch_i1.sources.containers.held_out import warn_of_column
from torch_i1.sources.containers.items import Item, Problem
from torch_i1.sources.containers.parquet_columns import Columns, find_roles
from torch_i1.sources.containers.parquet_footer import Footer, RowGroup, read_footer
from torch_i1.sources.containers.payloads import in_groups, payload_of, segment_of
from torch_i1.storage import Shard
from torch_i1.storage.range_file import RangeFile
from torch_i1.tfrecord.index import Index

# A row group is read whole. It may be this many times max_record_bytes, which makes 2 GiB by default.
_RECORDS_IN_GROUP_LIMIT = 8
_BATCH_ROWS = 128


class _Row(NamedTuple):
    """An item, or what is wrong with one row or more."""

    rows: range
    content: Item | str


@dataclass(frozen=True)
class ParquetScanner:
    """A row group belongs to the block in which its bytes start. A record's ``start`` is its row's number.

    Rows have no bytes of their own, so they have no index, and cannot be read in the global order.
    """

    shard: Shard
    read: ReadRange
    max_record_bytes: int

    def block(self, start: int, stop: int) -> Segment:
        return segment_of(list(map(self._found, self._between(start, stop))))

    def segments(self, first_segment: int, segment_bytes: int) -> Iterator[Segment]:
        for start in range(first_segment * segment_bytes, max(self.shard.size, 1), segment_bytes):
            yield self.block(start, start + segment_bytes)._replace(last=start + segment_bytes >= self.shard.size)

    def scan(
        self, start: int, stop: int, read_bytes: int, read_again: ReadRange | None = None
    ) -> Iterator[Sequence[Found]]:
        return in_groups(map(self._found, self._between(start, stop)), read_bytes)

    def unpack(self, start: int, stored: Buffer) -> Found:
        raise NotImplementedError("Parquet is not seekable.")

    def find(self, start: int, stop: int) -> Found | None:
        with suppress(ValueError):
            at = next((group.start for group in self._footer.groups if start in group.rows), 0)
            return next((self._found(row) for row in self._between(at, at + 1) if start in row.rows), None)
        return None

    def index(self) -> Index:
        raise NotImplementedError("Parquet is not seekable.")

    def checksum_ranges(
        self, starts: NDArray[np.int64], stops: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        raise NotImplementedError("Parquet is not seekable.")

    def count(self) -> int:
        try:
            return sum(len(group.rows) for group in self._footer.groups)
        except ValueError:
            return int(self.shard.size > 0)

    def items(self) -> Iterator[Item | Problem]:
        for rows, content in self._between(0, self.shard.size):
            yield Problem(self.shard.where(rows.start), content) if isinstance(content, str) else content

    @cached_property
    def _footer(self) -> Footer:
        return read_footer(self.shard, self.read)

    @cached_property
    def _metadata(self) -> Any:
        return self._footer.metadata()

    def _between(self, start: int, stop: int) -> Iterator[_Row]:
        try:
            groups = [group for group in self._footer.groups if start <= group.start < stop]
        except ValueError as error:
            yield from [_Row(range(1), str(error))] if start == 0 and self.shard.size else []
            return
        if start and not groups:
            return
        try:
            columns = find_roles(self._footer.schema, self.shard.choices, self.shard.path)
        except ConfigError:
            raise
        except ValueError as error:
            yield from [_Row(range(1), f"the file {UNUSABLE}: {error}")] if start == 0 else []
            return
        for group in groups:
            yield from self._rows_of(group, columns)

    def _rows_of(self, group: RowGroup, columns: Columns) -> Iterator[_Row]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if group.size > _RECORDS_IN_GROUP_LIMIT * self.max_record_bytes:
            limit = f"{OVER_LIMIT}={self.max_record_bytes:,} times {_RECORDS_IN_GROUP_LIMIT}"
            yield _Row(group.rows, f"its row group has {group.size:,} bytes, which is {limit}")
            return
        number, reason = group.rows.start, "rows are missing"
        for _attempt in range(2):  # The network can return wrong bytes once.
            held, reached = _holding(self.read(group.start, group.stop), group.start, self.shard.size), group.rows.start
            try:
                file = pq.ParquetFile(held, metadata=self._metadata, pre_buffer=False, page_checksum_verification=True)
                for batch in file.iter_batches(_BATCH_ROWS, [group.number], columns.to_read, use_threads=False):
                    for cells in batch.to_pylist()[number - reached :]:
                        yield _Row(range(number, number + 1), self._item(columns, cells, number))
                        number += 1
                    reached += len(batch)
            except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
                reason = one_line(error)
            if number >= group.rows.stop:
                return
        lost = range(number, group.rows.stop)
        yield _Row(lost, f"the Parquet file is damaged ({reason}), and {len(lost):,} row(s) are lost")

    def _item(self, columns: Columns, cells: dict[str, Any], number: int) -> Item | str:
        warn_of_column(cells, self.shard.path)
        try:
            return columns.item(cells, self.shard.where(number), f"{self.shard.name}/{number}", self.shard.choices)
        except ValueError as error:
            return f"the row {UNUSABLE}: {error}"

    def _found(self, row: _Row) -> Found:
        if isinstance(row.content, str):
            return Found(row.rows.start, row.rows.stop, b"", row.content)
        if len(payload := payload_of(row.content, self.shard.choices)) <= self.max_record_bytes:
            return Found(row.rows.start, row.rows.stop, payload, None)
        problem = f"the row has {len(payload):,} bytes, which is {OVER_LIMIT}={self.max_record_bytes:,}"
        return Found(row.rows.start, row.rows.stop, b"", problem)


def _holding(data: Buffer, first: int, size: int) -> RangeFile:
    """The file as pyarrow needs it, of which only one row group's bytes are there."""
    view = memoryview(data)
    return RangeFile(lambda start, stop: view[start - first : stop - first] if start >= first else view[:0], size)
