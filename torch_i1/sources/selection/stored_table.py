"""A ``Table`` in the cache folder: an index of its names, and each column that is asked for, made on first need."""

import base64
import bisect
import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_i1.base.parallel import in_order
from torch_i1.errors import ConfigError
from torch_i1.sources.selection.cache import Draft
from torch_i1.sources.selection.columns import ColumnWriter, Kind, StoredColumn, arrow_type, kind_of
from torch_i1.sources.selection.name_index import NameIndex, write_name_index
from torch_i1.sources.selection.rule_files import RuleFiles
from torch_i1.sources.selection.table import Table
from torch_i1.sources.selection.table_files import PARQUET_SUFFIXES, TEXT_SUFFIXES, TableBatch, blaming, read_batches
from torch_i1.sources.selection.wording import no_such_column
from torch_i1.tables import captions_in_cell, find_column, plain_name
from torch_i1.tables.column_types import TEXT, find_local_date, find_spelling, find_stray

if TYPE_CHECKING:
    import pyarrow as pa

CAPTION_SEPARATOR = b"\xff"
"""Stands between a row's captions, which thus lie on one page. UTF-8 never holds this byte."""

_EXACT_IN_A_FLOAT = 2**53


class UnusableColumnError(ConfigError):
    """A column's type cannot be stored, or is not the same in all rows."""


class StoredTable:
    """Making one indexes the table's names, unless that is cached, and raises if any comes twice."""

    def __init__(self, table: Table, files: RuleFiles) -> None:
        self.table, self.label, self._files = table, table.label, files
        self._pinned = files.pin(table.path, PARQUET_SUFFIXES, TEXT_SUFFIXES)
        self._key = [self._pinned.version, table.on]
        self.index = NameIndex(files.cached("names", self._key, self._write_names))
        self._facts = self.index.result.facts
        self.column_names: list[str] = self._facts["columns"]
        if self._facts["repeats"]:
            raise self._repeat_error()

    def find(self, name: str) -> str | None:
        """The column that a user means by this name."""
        if name in self.column_names:
            return name
        # The table's files may spell one column in several ways. Each file has the last word on which it means.
        return next((each for each in self.column_names if plain_name(each) == plain_name(name)), None)

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise ConfigError(no_such_column(f"{self.label} has no column", name, self.column_names))
        return found

    def is_on(self, name: str) -> bool:
        return self.find(name) == self.find(self.table.on)

    def column(self, name: str) -> StoredColumn:
        if self.is_on(name):
            return StoredColumn(self.index.result, "names", "text")
        name = self.require(name)
        result = self._files.cached("column", [*self._key, name], partial(self._write_column, name))
        return StoredColumn(result, "cells", result.facts["kind"])

    def captions(self) -> StoredColumn:
        names = [self.require(name) for name in self.table.captions]
        result = self._files.cached("captions", [*self._key, names], partial(self._write_captions, names))
        return StoredColumn(result, "cells", "bytes")

    def _read(self, names: Sequence[str]) -> "closing[Generator[TableBatch, None, None]]":
        return closing(read_batches(self._files, self._pinned, self.table.on, names))

    def _write_names(self, draft: Draft) -> dict[str, Any]:
        rows = dict.fromkeys(self._pinned.files, 0)
        # Each layout of columns is noted once, with a file that has it, since a table may have thousands of files.
        layouts: dict[tuple[pa.Schema, bool], str] = {}
        points_may_group = False

        def names(batches: Iterator[TableBatch]) -> Iterator["pa.Array"]:
            nonlocal points_may_group
            for batch in batches:
                points_may_group |= batch.points_may_group
                rows[batch.file] += batch.rows
                layouts.setdefault((batch.schema, batch.typed), batch.file.path)
                yield self._names_in(batch)

        with self._read([self.table.on]) as batches:
            facts = write_name_index(draft, names(batches))
        if not facts["count"]:
            raise ConfigError(f"{self.label} has no rows with a name in {self.table.on!r}. Check the path.")
        return facts | {
            "points_may_group": points_may_group,
            "rows_by_file": list(rows.values()),
            "columns": list(dict.fromkeys(name for schema, _ in layouts for name in schema.names)),
            "layouts": [
                [base64.b64encode(schema.serialize()).decode(), typed, path]
                for (schema, typed), path in layouts.items()
            ],
        }

    def _names_in(self, batch: TableBatch) -> "pa.Array":
        import pyarrow as pa

        (cells,), on = batch.columns, self.table.on
        if cells is None:
            raise ConfigError(no_such_column(f"{batch.file.path} has no column", on, batch.schema.names))
        if _kind_or_none(cells.type) not in ("text", "bytes", "int64", "uint64"):
            raise ConfigError(
                f"{batch.file.path}: the column {on!r} holds {cells.type}, and names are text or integers. "
                "Write it as one of those."
            )
        with blaming(f"{batch.file.path}: the column {on!r}", "Write the names as UTF-8 text"):
            names = _decoded(cells).cast(pa.large_string())
            names.validate(full=True)
        return names

    def _repeat_error(self) -> ConfigError:
        ends, examples = list(itertools.accumulate(self._facts["rows_by_file"])), []
        for rows in self._facts["repeated_rows"]:
            name = self.column(self.table.on).texts(np.array(rows))[0]
            paths = dict.fromkeys(self._pinned.files[bisect.bisect_right(ends, row)].path for row in rows)
            examples.append(f"{name!r:.200}" + (f" (in {' and '.join(paths)})" if len(ends) > 1 else ""))
        return ConfigError(
            f"{self.label}: {self._facts['repeats']:,} row(s) repeat an earlier row's {self.table.on!r}, such as "
            f"{', '.join(dict.fromkeys(examples))}. A record can have only one row. "
            "Remove the others, or put a record's captions in several columns or in a list."
        )

    def _write_column(self, name: str, draft: Draft) -> dict[str, Any]:
        import pyarrow as pa
        import pyarrow.compute as pc

        where, types = f"{self.label}: the column {name!r}", self._types_of(name)
        spelling, stray, date = TEXT, None, None
        if None in types:
            with self._read([name]) as batches:
                texts = (each.columns[0] for each in batches if not each.typed and each.columns[0] is not None)
                spelling, stray = find_spelling(texts, where, points_may_group=self._facts["points_may_group"])
            types[arrow_type(spelling.dtype)] = types.pop(None)
        kind = _common_kind(types, where)
        writer, rows, nulls, is_huge = ColumnWriter(draft, "cells", kind), 0, 0, False
        with self._read([name]) as batches:
            for batch in batches:
                with blaming(f"{batch.file.path}: the column {name!r}", "Write it with one type in all rows"):
                    (cells,) = batch.columns
                    if cells is None:
                        cells = pa.nulls(batch.rows)
                    elif not batch.typed:
                        cells = spelling.read(cells)
                    cells = _cast(cells, kind)
                if kind in ("int64", "uint64"):
                    is_huge |= any(abs(end or 0) > _EXACT_IN_A_FLOAT for end in pc.min_max(cells).as_py().values())
                if kind == "text" and rows == nulls:  # The first values say enough of what the text stands for.
                    stray, date = stray or find_stray(cells), find_local_date(cells)
                rows, nulls = rows + len(cells), nulls + cells.null_count
                writer.write(cells)
        return {"kind": kind, "nulls": nulls, "is_huge": is_huge, "stray": stray, "date": date}

    def _types_of(self, name: str) -> "dict[pa.DataType | None, str]":
        """Each type that a column has, with a file that has it so. None stands for the cells of a CSV file."""
        import pyarrow as pa

        types: dict[pa.DataType | None, str] = {}
        for encoded, typed, path in self._facts["layouts"]:
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
            if (found := find_column(name, schema.names, path)) is not None:
                types.setdefault(schema.types[schema.names.index(found)] if typed else None, path)
        return types

    def _write_captions(self, names: list[str], draft: Draft) -> dict[str, Any]:
        import pyarrow as pa
        import pyarrow.compute as pc

        writer, separator = ColumnWriter(draft, "cells", "bytes"), pa.scalar(CAPTION_SEPARATOR, pa.large_binary())

        def write(batch: TableBatch) -> None:
            columns = [_captions_in(batch, *each) for each in zip(names, batch.columns, strict=True)]
            writer.write(pc.binary_join_element_wise(*columns, separator) if columns[1:] else columns[0])

        # Captions are most of a table's bytes, so one thread writes a batch while this one reads the next.
        with self._read(names) as batches:
            list(in_order(write, batches, threads=1, ahead=1, abort=lambda: None))
        return {}


def _captions_in(batch: TableBatch, name: str, cells: "pa.Array | None") -> "pa.Array":
    """A cell's captions with separators between them, and no bytes for none."""
    import pyarrow as pa
    import pyarrow.compute as pc

    binary = pa.large_binary()
    if cells is None or cells.null_count == len(cells):
        return pa.repeat(pa.scalar(b"", binary), batch.rows)
    cells, kind = _decoded(cells), _kind_or_none(cells.type)
    if kind == "text" and (batch.typed or not pc.starts_with(cells, "[").true_count):
        return cells.cast(binary).fill_null(b"")
    if kind == ["list", "text"] and not cells.flatten().null_count:
        return pc.binary_join(cells.cast(pa.large_list(binary)), pa.scalar(CAPTION_SEPARATOR, binary)).fill_null(b"")
    try:
        cells = cells.cast(pa.large_string()) if kind == "bytes" else cells
        rows = [captions_in_cell(cell, typed=batch.typed) for cell in cells.to_pylist()]
    except ValueError as error:
        raise ConfigError(f"{batch.file.path}: in the column {name!r}, {error}. Name another column.") from None
    return pa.array([CAPTION_SEPARATOR.join(each.encode(errors="replace") for each in row) for row in rows], binary)


def _common_kind(types: "dict[pa.DataType, str]", where: str) -> Kind:
    import pyarrow as pa

    schemas = [pa.schema([("cells", each.value_type if pa.types.is_dictionary(each) else each)]) for each in types]
    try:
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        found = " and ".join(f"{each} in {path}" for each, path in itertools.islice(types.items(), 4))
        raise UnusableColumnError(f"{where} holds {found}. Write it with one type in all rows.") from None
    if (kind := _kind_or_none(common)) is None:
        raise UnusableColumnError(
            f"{where} holds {common}, which cannot be used. Write it as numbers, text, times, or lists or structs."
        )
    return kind


def _kind_or_none(arrow: "pa.DataType") -> Kind:
    try:
        return kind_of(arrow)
    except TypeError:
        return None


def _decoded(cells: "pa.Array") -> "pa.Array":
    return cells.dictionary_decode() if hasattr(cells, "dictionary_decode") else cells


def _cast(cells: "pa.Array", kind: Kind) -> "pa.Array":
    import pyarrow as pa
    import pyarrow.compute as pc

    if cells.null_count == len(cells):
        return pa.nulls(len(cells), arrow_type(kind))
    options = pc.CastOptions(arrow_type(kind), allow_time_truncate=True, allow_float_truncate=True)
    cells = pc.cast(_decoded(cells), options=options)
    cells.validate(full=True)
    return cells
