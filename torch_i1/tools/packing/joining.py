"""Captions and columns from a table that is matched to the items by name, as the loader's ``join`` does."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from torch_i1.base.choices import Choices
from torch_i1.base.options import ReadOptions
from torch_i1.errors import ConfigError
from torch_i1.sources.containers.items import Item, Problem
from torch_i1.sources.containers.names import caption_columns, some_columns
from torch_i1.sources.containers.parts import kept_fields
from torch_i1.sources.selection import RuleFiles
from torch_i1.sources.selection.joining import Joiner
from torch_i1.sources.selection.name_index import hash_names
from torch_i1.sources.selection.stored_table import StoredTable
from torch_i1.sources.selection.table import Table
from torch_i1.sources.selection.wording import quoted
from torch_i1.tools.packing.pieces import Partition

# Items from tars hold their pictures' bytes while they wait.
_JOINED_AT_ONCE = 32


class JoinedTable:
    """Making one reads the table into the cache folder, so a mistake in it shows before anything is packed."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        """A table that names neither captions nor columns to keep gives the captions that it is seen to have."""
        stored = StoredTable(table, files := RuleFiles(options))
        if not (table.captions or table.keep):
            if not (captions := caption_columns(stored.column_names)):
                raise ConfigError(
                    f"{table.label} has no column 'caption' or 'text'; it has {some_columns(stored.column_names)}. "
                    "Name one with --join-caption or --join-keep."
                )
            stored = StoredTable(table := replace(table, captions=captions), files)
        self._table, self._stored, self._joiner = table, stored, Joiner([stored])
        columns = [*map(stored.column, table.keep), *([stored.captions()] if table.captions else [])]
        self._identity = table, stored.index.result.digest, [column.result.digest for column in columns]

    def join(self, partition: Partition) -> Partition:
        count = None if self._table.missing == "drop" else partition.count
        return Partition((partition.identity, self._identity), lambda: self._apply(partition.read()), count)

    def _apply(self, entries: Iterable[Item | Problem]) -> Iterator[Item | Problem]:
        """An item without a row is listed as left out, kept as it is or dropped, as ``missing`` says."""
        remaining, table, missing, example = iter(entries), self._table, 0, ""
        while group := list(islice(remaining, _JOINED_AT_ONCE)):
            names = [entry.name if isinstance(entry, Item) else "" for entry in group]
            joined, (_, rows) = self._joiner.join(names), self._stored.index.find(hash_names(names))
            columns = {name: each if isinstance(each, list) else each.tolist() for name, each in joined.columns.items()}
            for place, entry in enumerate(group):
                if isinstance(entry, Problem):
                    yield entry
                elif rows[place] >= 0:
                    cells = {name: values[place] for name, values in columns.items()}
                    kept = kept_fields(cells, entry.pictures, Choices(packing=True))
                    captions = (joined.captions[place] or []) if joined.captions else entry.captions
                    yield replace(entry, captions=captions, keep={**entry.keep, **kept})
                elif table.missing == "error":
                    has = quoted(self._stored.index.examples())
                    yield Problem(
                        entry.where, f"{table.label} has no row for {entry.name!r:.200}; its names are like {has}"
                    )
                else:
                    missing, example = missing + 1, entry.name
                    yield from [entry] if table.missing == "keep" else []
        if missing:
            fate = "keep their own captions" if table.missing == "keep" else "are dropped"
            warnings.warn(
                f"{table.label} has no row for {missing:,} record(s), which {fate}, such as {example!r:.200}.",
                stacklevel=1,
            )
