"""The rules applied to some rows of the catalog. Both orders use this one judge, so they cannot disagree."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_i1.errors import ConfigError
from torch_i1.sources.selection import database
from torch_i1.sources.selection.cache import digest_of
from torch_i1.sources.selection.condition import Condition
from torch_i1.sources.selection.exclusions import Exclusions
from torch_i1.sources.selection.keys import key_column
from torch_i1.sources.selection.mapped import Integers
from torch_i1.sources.selection.name_index import EXAMPLES, NameIndex, hash_column
from torch_i1.sources.selection.rule_files import RuleFiles
from torch_i1.sources.selection.rules import RULES, Rules
from torch_i1.sources.selection.scope import Scope
from torch_i1.sources.selection.stored_table import StoredTable
from torch_i1.sources.selection.wording import quoted

if TYPE_CHECKING:
    import pyarrow as pa

_EXCLUDE, _JOIN, _WHERE = (1 + RULES.index(rule) for rule in ("exclude", "join", "where"))
_DIGEST_CHARACTERS = 16


class Missing(NamedTuple):
    """Records that lack a row in a table, and that no rule before ``where`` has removed."""

    records: int
    examples: list[str]


class Verdicts(NamedTuple):
    codes: NDArray[np.uint8]
    """For each record 0 if it is selected or damaged, or else 1 + the place in ``RULES`` of what removed it."""
    matched: list[Integers]
    """For each of the judge's ``indexes``, the places of the names that these records match."""
    missing: list[Missing]
    """For each table."""


class Judge:
    """Making one stores all that the rules need of their files, unless that is cached. It reads no record."""

    def __init__(self, rules: Rules, files: RuleFiles) -> None:
        # First, since a slip in the condition should not wait for a large table to be read.
        condition = None if rules.where is None else Condition(rules.where, files)
        self.exclusions = None if rules.exclude is None else Exclusions(rules.exclude, files)
        self.tables = [StoredTable(table, files) for table in rules.join]
        for table in self.tables:
            for name in (*table.table.captions, *table.table.keep):
                table.require(name)
        self.scope = None if condition is None else Scope(condition, self.tables)
        self.lists: list[Exclusions | StoredTable] = [*filter(None, [self.exclusions]), *self.tables]

    @property
    def indexes(self) -> list[NameIndex]:
        return [each.index for each in self.lists]

    def digests(self) -> dict[str, str]:
        """Of what each rule selects by. A table's other columns, such as its captions, may change freely."""
        uses = self.scope.uses if self.scope else []
        dropping = sorted(table.index.digest for table in self.tables if table.table.missing == "drop")
        read = [
            [self.tables[use.table].index.result.digest, use.column.kind, use.column.result.digest]
            for use in uses
            if use.table is not None and use.column is not None
        ]
        parts = {
            "exclude": self.exclusions and self.exclusions.index.count and self.exclusions.index.digest,
            "join": (dropping or read) and [dropping, read],
            "where": self.scope and self.scope.condition.text,
        }
        return {rule: digest_of(part)[:_DIGEST_CHARACTERS] for rule, part in parts.items() if part}

    def columns(self, available: Collection[str]) -> list[str]:
        """Which of these columns of the catalog ``judge`` needs."""
        own = self.scope.own_columns(available) if self.scope else []
        return [name for name in dict.fromkeys(["start", "problem", "name", *own]) if name != "key"]

    @database.between_forks()
    def judge(self, records: "pa.Table", fingerprint: str, shard_number: int) -> Verdicts:
        sound = np.flatnonzero(records["problem"].is_null().to_numpy())
        codes = np.zeros(len(sound), np.uint8)

        def own(name: str, among: Integers = sound) -> "pa.Array":
            cells = records["start" if name == "key" else name].take(among).combine_chunks()
            return key_column(fingerprint, shard_number, cells) if name == "key" else cells

        names, matched, missing, rows = own("name"), [], [], []
        hashes = hash_column(names if self.lists else names[:0])
        if self.exclusions:
            found = [self.exclusions.index.find(hashes)[0]]
            if self.exclusions.has_keys_of(fingerprint):
                found.append(self.exclusions.index.find(hash_column(own("key")))[0])
            codes[np.max(found, axis=0) >= 0] = _EXCLUDE
            matched.append(np.concatenate(found))
        for table in self.tables:
            places, table_rows = table.index.find(hashes)
            matched.append(places)
            rows.append(table_rows)
            if table.table.missing == "drop":
                codes[(table_rows < 0) & (codes == 0)] = _JOIN
        for table_rows in rows:
            lacking = np.flatnonzero((table_rows < 0) & (codes == 0))
            missing.append(Missing(len(lacking), names.take(lacking[:EXAMPLES]).to_pylist()))
        if self.scope and len(left := np.flatnonzero(codes == 0)):
            chosen = self.scope.evaluate(
                len(left), records.column_names, lambda name: own(name, sound[left]), [each[left] for each in rows]
            )
            codes[left[~chosen]] = _WHERE
        all_codes = np.zeros(len(records), np.uint8)
        all_codes[sound] = codes
        return Verdicts(all_codes, [places[places >= 0] for places in matched], missing)

    def kept_without_rows(self, missing: Sequence[Missing], place: str) -> list[str]:
        """A line for each table that lets records pass without a row, which a wrong column of names does for all."""
        return [
            f"{table.label} has no row for {count:,} record(s) of {place}, such as {quoted(examples)}. They are kept."
            for table, (count, examples) in zip(self.tables, missing, strict=True)
            if count and table.table.missing == "keep"
        ]

    def check_rows(self, missing: Sequence[Missing], place: str) -> None:
        """Raises if any record lacks a row that it must have. ``place`` says whose records they are."""
        for table, (count, examples) in zip(self.tables, missing, strict=True):
            if not count or table.table.missing != "error":
                continue
            has = quoted(table.index.examples())
            advice = 'Add the rows, or give the Table missing="keep" or missing="drop".'
            if not any(examples):
                advice = "These records have no names. Say which feature holds them: schema=Schema(name=...)."
            raise ConfigError(
                f"{table.label} has no row for {count:,} record(s) of {place}, such as {quoted(examples)}. "
                f"Its column {table.table.on!r} holds names such as {has}. {advice}"
            )
