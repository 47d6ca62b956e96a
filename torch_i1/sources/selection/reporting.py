"""What a dataset's rules did, in lines for its log."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from torch_i1.sources.selection.cache import Draft, Result
from torch_i1.sources.selection.exclusions import Exclusions
from torch_i1.sources.selection.name_index import EXAMPLES, NameIndex
from torch_i1.sources.selection.selection import Selection
from torch_i1.sources.selection.stored_table import StoredTable
from torch_i1.sources.selection.wording import quoted


def report(selections: Iterable[Selection], *, with_counts: bool = True) -> list[str]:
    """The lines of each source that has rules, then one for each list or table with names that match no record.

    Where sources share a list or a table, a name counts as unmatched only if none of them has it.
    ``with_counts=False`` leaves out each source's first line, for a caller that shows those figures itself.
    """
    ruled = [selection for selection in selections if selection.rules]
    return ruled[0].repairing(partial(_lines, ruled, with_counts), ruled) if ruled else []


def _lines(selections: list[Selection], with_counts: bool) -> list[str]:
    lines = [line for selection in selections for line in selection.prepare().lines[0 if with_counts else 1 :]]
    lists: dict[tuple[str, str], Exclusions | StoredTable] = {}
    matches: dict[tuple[str, str], list[tuple[Result, int]]] = defaultdict(list)
    for selection in selections:
        for number, each in enumerate(selection.opened().lists):
            lists[key := (each.label, each.index.digest)] = each
            matches[key].append((selection.prepare().result, number))
    for key, each in lists.items():
        if not each.index.count:
            lines.append(f"{each.label} holds no names, so it excludes nothing.")
        identity = [each.index.result.digest, [(result.folder.name, number) for result, number in matches[key]]]
        facts = selections[0].files.cached("unmatched", identity, partial(_unmatched, each.index, matches[key])).facts
        if count := facts["count"] + each.index.unnamed:
            total, what = each.index.count + each.index.unnamed, "rows" if isinstance(each, StoredTable) else "names"
            examples = quoted(facts["examples"] or [""])
            lines.append(f"{each.label}: {count:,} of {total:,} {what} match no record, such as {examples}.")
    return lines


def _unmatched(index: NameIndex, matches: list[tuple[Result, int]], _: Draft) -> dict[str, Any]:
    anywhere = np.zeros(-(-index.count // 8), np.uint8)
    for result, number in matches:
        anywhere |= result.files[f"matched.{number}"].read_all(np.uint8)
    flags = np.unpackbits(anywhere, count=index.count, bitorder="little")
    count, places = index.count - int(np.count_nonzero(flags)), []
    for _example in range(min(count, EXAMPLES)):
        places.append(int(flags.argmin()))
        flags[places[-1]] = 1
    return {"count": count, "examples": sorted(index.names_at(np.array(places, np.int64)))}
