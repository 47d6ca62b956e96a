"""What the tables add to a batch. It reads mapped files with NumPy alone."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from torch_i1.errors import ConfigError
from torch_i1.sources.selection.columns import TIME
from torch_i1.sources.selection.mapped import Integers
from torch_i1.sources.selection.name_index import hash_names
from torch_i1.sources.selection.stored_table import CAPTION_SEPARATOR, StoredTable
from torch_i1.tables.column_types import is_code
from torch_i1.tfrecord.chunks import split_cells

KeptType: TypeAlias = np.dtype[Any] | type[str]


class JoinedRows(NamedTuple):
    captions: Sequence[list[str] | None] | None
    """Each record's captions, or None where it has no row and keeps its own. None if no table has captions."""
    columns: dict[str, NDArray[Any] | list[str]]
    """The ``keep`` columns. A missing number is NaN, and missing text is empty."""


class Joiner:
    """Making one stores the tables' captions and kept columns, unless those are cached."""

    def __init__(self, tables: Sequence[StoredTable]) -> None:
        self._parts = [
            (table.index, [_Kept(table, name) for name in table.table.keep], table.captions() if captions else None)
            for table in tables
            if (captions := table.table.captions) or table.table.keep
        ]
        self.types = {column.name: column.type for _, kept, _ in self._parts for column in kept}

    def join(self, names: Sequence[str]) -> JoinedRows:
        captions: Sequence[list[str] | None] | None = None
        columns: dict[str, NDArray[Any] | list[str]] = {}
        hashes = hash_names(names if self._parts else ())
        for index, kept, stored in self._parts:
            _, rows = index.find(hashes)
            has_gaps = -1 in (numbers := rows.tolist())
            for column in kept:
                columns[column.name] = column.read(rows, has_gaps=has_gaps)
            if stored is None:
                continue
            more: Sequence[list[str] | None] = split_cells(stored.slices(rows), CAPTION_SEPARATOR)
            if has_gaps:
                more = [None if row < 0 else texts for row, texts in zip(numbers, more, strict=True)]
            captions = more if captions is None else list(map(_together, captions, more))
        return JoinedRows(captions, columns)


def _together(first: list[str] | None, second: list[str] | None) -> list[str] | None:
    return second if first is None else first + (second or [])


class _Kept:
    def __init__(self, table: StoredTable, name: str) -> None:
        self.name, self._column = name, table.column(name)
        kind, facts = self._column.kind, self._column.result.facts
        where = f"{table.label}: the column {name!r}"
        if not isinstance(kind, str) or kind in ("bytes", TIME):
            what = {"bytes": "bytes", TIME: "times"}[kind] if isinstance(kind, str) else f"{kind[0]}s"
            raise ConfigError(f"{where} holds {what}, and keep takes numbers and text. Leave it out of keep.")
        if (stray := facts.get("stray")) and not is_code(stray):
            warnings.warn(
                f"{where} is mostly numbers, but is kept as text, since it holds {stray!r:.80}.", stacklevel=1
            )
        self._has_nulls = bool(facts.get("nulls"))
        self.type: KeptType = str if kind == "text" else np.dtype(kind)
        if kind in ("bool", "int64", "uint64") and (self._has_nulls or table.table.missing == "keep"):
            if facts["is_huge"]:
                raise ConfigError(
                    f"{where} may be missing for a record, so it would be kept as floats, which cannot hold its "
                    "integers of over 53 bits. Write it as text."
                )
            self.type = np.dtype(np.float64)

    def read(self, rows: Integers, *, has_gaps: bool) -> NDArray[Any] | list[str]:
        """``has_gaps`` says whether any row is -1."""
        if self.type is str:
            return self._column.texts(rows)
        values = self._column.numbers(rows).astype(self.type, copy=False)
        if not (has_gaps or self._has_nulls):
            return values
        present = self._column.valid(rows) if self._has_nulls else rows >= 0
        if not present.all():
            # Integers can lack a row only for a record that is not selected, but was asked for by its name.
            values = values if values.dtype.kind == "f" else values.astype(np.float64)
            values[~present] = np.nan
        return values
