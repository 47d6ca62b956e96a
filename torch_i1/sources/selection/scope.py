"""Which column each name in ``where`` means: the record's own, or a table's."""

import re
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_i1.sources.catalog import FIXED_COLUMNS
from torch_i1.sources.selection.columns import StoredColumn
from torch_i1.sources.selection.condition import Condition, Reference
from torch_i1.sources.selection.mapped import Integers
from torch_i1.sources.selection.stored_table import StoredTable
from torch_i1.sources.selection.wording import no_such_column
from torch_i1.tables import find_column

if TYPE_CHECKING:
    import pyarrow as pa

_OWN_COLUMNS = ("key", *FIXED_COLUMNS)
_RECORD = "record"
_TABLE = re.compile(r"table([1-9][0-9]{0,3})")


class Use(NamedTuple):
    """A column that the condition reads."""

    qualifier: str | None
    """``record`` or ``table1`` and so on, if the condition says whose column it is."""
    name: str
    optional: bool
    table: int | None = None
    column: StoredColumn | None = None


class Scope:
    """A condition with its tables. Making one stores the columns of theirs that it reads, unless those are cached."""

    def __init__(self, condition: Condition, tables: Sequence[StoredTable]) -> None:
        self.condition, self._tables = condition, tables
        uses = map(self._resolve, condition.references)
        self.uses = list({(use.qualifier, use.name.lower()): use for use in uses}.values())  # SQL ignores case.
        for use in self.uses:
            date = use.column and use.column.result.facts.get("date")
            if date and "strptime" not in condition.text.lower():
                warnings.warn(
                    f"where compares the column {use.name!r} as text, and dates such as {date!r} do not sort so. "
                    "Save them as YYYY-MM-DD, or read them in the condition with strptime.",
                    stacklevel=1,
                )

    def own_columns(self, available: Collection[str]) -> list[str]:
        """Which of these columns of the catalog it reads."""
        found = (self._own(use, available) for use in self.uses)
        return list(dict.fromkeys(filter(None, found)))

    def unknown(self, available: Collection[str]) -> list[str]:
        """The names that mean no column, if the records have these."""
        own = (use for use in self.uses if use.table is None and not use.optional)
        return [use.name for use in own if self._own(use, available) is None]

    def check_known(self, available: Collection[str], records: str) -> None:
        if unknown := self.unknown(available):
            known = [name for name in ("key", *available) if name != "problem"]
            known += [name for table in self._tables for name in table.column_names]
            lack = f"neither {records} nor the tables have" if self._tables else f"{records} do not have"
            message = no_such_column(f"names a column that {lack}:", unknown[0], known)
            raise self.condition.error(f"{message} Text goes in 'single quotes'.")

    def evaluate(
        self, count: int, available: Collection[str], own: Callable[[str], "pa.Array"], rows: Sequence[Integers]
    ) -> NDArray[np.bool_]:
        """Which of some records it selects, given their own columns and their rows in each table."""
        import pyarrow as pa

        columns: dict[str, pa.Array] = {}
        groups: dict[str, dict[str, pa.Array]] = {}
        for use in self.uses:
            name = self._own(use, available)
            if use.table is not None and use.column is not None:
                cells = use.column.arrow(rows[use.table])
            else:
                # These records may lack a feature that others have.
                cells = pa.nulls(count) if name is None else own(name)
            (groups.setdefault(use.qualifier, {}) if use.qualifier else columns)[use.name] = _without_nan(cells)
        for qualifier, group in groups.items():
            columns[qualifier] = pa.StructArray.from_arrays(list(group.values()), list(group))
        return self.condition.evaluate(columns, count, self._hint())

    def try_out(self, no_records: "pa.Table") -> None:
        """Raises if the condition does not fit the types of the tables' columns, or of those that all records have."""
        rows = [np.zeros(0, np.int64)] * len(self._tables)
        names = no_records.column_names
        self.evaluate(0, names, lambda name: no_records["name" if name == "key" else name].combine_chunks(), rows)

    def _resolve(self, reference: Reference) -> Use:
        name, field, optional = reference
        qualifier, numbered = name.lower(), _TABLE.fullmatch(name.lower())
        if field is not None and qualifier == _RECORD:
            return Use(qualifier, field, optional)
        if field is not None and numbered and (number := int(numbered[1]) - 1) < len(self._tables):
            return Use(qualifier, field, optional, number, self._tables[number].column(field))
        owners = [
            number
            for number, table in enumerate(self._tables)
            # A table's names are often in a column called `key` or `name`. The record's own then win.
            if table.find(name) is not None and not (table.is_on(name) and name.lower() in _OWN_COLUMNS)
        ]
        if len(owners) > 1:
            raise self._ambiguous(name, [f"table{number + 1}" for number in owners])
        if not owners:
            return Use(None, name, optional)
        return Use(None, name, optional, owners[0], self._tables[owners[0]].column(name))

    def _own(self, use: Use, available: Collection[str]) -> str | None:
        if use.table is not None and use.qualifier:
            return None
        name = find_column(use.name, ["key", *available], "The catalog")
        if name is not None and use.table is not None:
            raise self._ambiguous(use.name, [_RECORD, f"table{use.table + 1}"])
        return name

    def _ambiguous(self, name: str, owners: list[str]) -> Exception:
        spelled = name if name.isidentifier() else f'"{name}"'
        choices = " or ".join(f"{owner}.{spelled}" for owner in owners)
        return self.condition.error(f"names {name!r}, and there are several such columns. Write {choices}.")

    def _hint(self) -> str:
        return "".join(_why_text(use.name, use.column) for use in self.uses if use.column and use.column.kind == "text")


def _why_text(name: str, column: StoredColumn) -> str:
    if stray := column.result.facts.get("stray"):
        return f" The column {name!r} is text, since it holds {stray!r:.80}."
    return f" The column {name!r} is text. If it has numbers in quotes, cast it with ::double."


def _without_nan(cells: "pa.Array") -> "pa.Array":
    """NaN is how NumPy and pandas leave a number out, but to DuckDB it is the greatest number of all."""
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.if_else(pc.is_nan(cells), None, cells) if pa.types.is_floating(cells.type) else cells
