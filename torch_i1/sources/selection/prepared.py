"""A source's selection as a bit for each record, worked out once from its catalog."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_i1.base.parallel import default_threads, in_order
from torch_i1.errors import ConfigError
from torch_i1.sources.catalog import Catalog
from torch_i1.sources.selection.cache import Draft, Result
from torch_i1.sources.selection.judging import Judge, Missing, Verdicts
from torch_i1.sources.selection.name_index import EXAMPLES
from torch_i1.sources.selection.rules import RULES, Rules
from torch_i1.sources.selection.wording import quoted, selection_summary
from torch_i1.storage import Listing

_MAX_THREADS = 8


@dataclass(frozen=True, eq=False)
class Prepared:
    bits: NDArray[np.uint8]
    """A bit for each slot of the index, lowest bit first, set if it is selected. Damaged slots are selected."""
    total: int
    selected: int
    removed: dict[str, int]
    """For each rule in use, the records that it removed and no rule before it had."""
    unmatched: dict[str, int]
    """For ``"exclude"`` and ``"join"``, if in use, the names that match no record of this source."""
    lines: list[str]
    """For the log: the counts, then the records that are kept without a row."""
    result: Result

    @classmethod
    def of(cls, result: Result, rules: Rules, judge: Judge, label: str) -> "Prepared":
        """Raises if the rules cannot be used. That too is cached, so that each rank need not work it out again."""
        facts = result.facts
        missing = [Missing(*each) for each in facts["missing"]]
        judge.check_rows(missing, label)
        total, selected = sum(facts["verdicts"]), facts["verdicts"][0]
        removed = rules.count_removed(facts["verdicts"])
        summary = selection_summary(label, selected, total, removed)
        if selected == facts["damaged"] and selected < total:
            raise ConfigError(_nothing_left(summary, facts, judge))
        unmatched: dict[str, int] = {}
        for each, matched in zip(judge.lists, facts["matched"], strict=True):
            rule = "exclude" if each is judge.exclusions else "join"
            unmatched[rule] = unmatched.get(rule, 0) + each.index.count + each.index.unnamed - matched
        lines = [f"{summary}.", *judge.kept_without_rows(missing, label)]
        return cls(result.files["bits"].read_all(np.uint8), total, selected, removed, unmatched, lines, result)

    def has(self, slots: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.asarray(self.bits[slots >> 3] >> (slots & 7) & 1, bool)


def write_selection(judge: Judge, listing: Listing, load: Callable[[], Catalog], draft: Draft) -> dict[str, Any]:
    """Judges a few shards at a time. Beyond those, it holds a byte for each name of the tables and the exclusions."""
    catalog = load()
    logging.getLogger("torch_i1").info("Selecting the records of %s", listing.label)
    columns = list(map(partial(_column_names, catalog), range(len(listing.shards))))
    if judge.scope:
        judge.scope.check_known(
            dict.fromkeys(name for names in columns for name in names), f"the records of {listing.label}"
        )
        for use in judge.scope.uses:
            if use.column:
                use.column.read_ahead()
    for index in judge.indexes:
        index.read_ahead()

    def judge_shard(number: int) -> Verdicts:
        return judge.judge(catalog.read(number, judge.columns(columns[number])), listing.fingerprint, number)

    bits, spare = draft.file("bits"), np.zeros(0, bool)
    counts = np.zeros(1 + len(RULES), np.int64)
    matched = [np.zeros(index.count, bool) for index in judge.indexes]
    missing = [Missing(0, []) for _ in judge.tables]
    threads = min(default_threads(), _MAX_THREADS)
    shards = in_order(judge_shard, range(len(columns)), threads=threads, ahead=threads, abort=lambda: None)
    with closing(shards):
        for verdicts in shards:
            selected = np.concatenate([spare, verdicts.codes == 0])
            whole, spare = np.split(selected, [len(selected) // 8 * 8])
            bits.write(np.packbits(whole, bitorder="little"))
            counts += np.bincount(verdicts.codes, minlength=len(counts))
            for flags, places in zip(matched, verdicts.matched, strict=True):
                flags[places] = True
            missing = [
                Missing(old.records + new.records, (old.examples + new.examples)[:EXAMPLES])
                for old, new in zip(missing, verdicts.missing, strict=True)
            ]
    bits.write(np.packbits(spare, bitorder="little"))
    for number, flags in enumerate(matched):
        draft.file(f"matched.{number}").write(np.packbits(flags, bitorder="little"))
    return {
        "verdicts": counts.tolist(),
        "damaged": sum(catalog.damaged),
        "matched": [int(np.count_nonzero(flags)) for flags in matched],
        "missing": missing,
        "examples": _first_names(catalog),
    }


def _column_names(catalog: Catalog, shard_number: int) -> list[str]:
    import pyarrow.parquet as pq

    return list(pq.read_schema(catalog.files[shard_number]).names)


def _first_names(catalog: Catalog) -> list[str]:
    number = next((number for number, count in enumerate(catalog.counts) if count > catalog.damaged[number]), 0)
    return list(catalog.read(number, ["name"])["name"].drop_null()[:EXAMPLES].to_pylist())


def _nothing_left(summary: str, facts: dict[str, Any], judge: Judge) -> str:
    text = f"{summary}, so no sound record is left. The records have names such as {quoted(facts['examples'])}"
    for table in judge.tables:
        text += f", and {table.label} has {quoted(table.index.examples())}"
    if judge.scope:
        return f"{text}. Check where={judge.scope.condition.text!r:.200}, which does not select NULL or NaN."
    return f"{text}. Check the rule that removed them."
