"""What ``where``, ``exclude``, ``join`` and the split's slice leave of a source, and how that is spread."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from torch_i1.base.records import Found
from torch_i1.order.population import Population
from torch_i1.sources.catalog import describe_records, load_catalog
from torch_i1.sources.catalog.beside import beside_path
from torch_i1.sources.scanner import cells_of
from torch_i1.sources.source_set import ListedSource
from torch_i1.storage import Shard
from torch_i1.tools.inspecting.columns import ColumnSummary, summarize_columns

# The spread of more records is taken from about so many, drawn at random.
_MOST_ROWS = 1_000_000


@dataclass(frozen=True)
class Selected:
    known_from: Literal["catalog", "sample"]
    total: int
    """The source's records, or the sample's."""
    records: int
    removed: dict[str, int]
    """By each rule in use, and by ``"slice"``."""
    measured: int
    """How many of the records ``columns`` describes."""
    columns: dict[str, ColumnSummary]


def catalog_is_worth_it(part: ListedSource) -> bool:
    """Whether a job would need it too, or it is quick to get. A remote source would be downloaded for it."""
    shards = part.listing.shards
    return all(shard.local for shard in shards) and bool(part.rules or all(beside_path(s).exists() for s in shards))


def population_of(part: ListedSource) -> Population:
    return part.population(sum(load_catalog(part.listing, part.schema, part.options).counts))


def select_from_catalog(part: ListedSource, population: Population) -> Selected:
    removed = dict(part.selection.prepare().removed) if part.rules else {}
    if part.split.slice_text:
        removed["slice"] = population.total - sum(removed.values()) - population.size
    share, draws = _MOST_ROWS / max(1, population.size), np.random.default_rng(0)
    rows = part.selection.table(lambda records: population.contains(records) & (draws.random(len(records)) < share))
    return Selected("catalog", population.total, population.size, removed, len(rows), summarize_columns(rows))


def select_from_sample(part: ListedSource, sample: Sequence[tuple[Shard, Found]]) -> Selected:
    numbers = {shard: number for number, shard in enumerate(part.listing.shards)}
    verdicts: list[int] = []
    if part.rules:
        part.selection.check()
    for shard, group in itertools.groupby(sample, lambda each: each[0]):
        verdicts += part.selection.judge(numbers[shard], [found for _, found in group]).tolist()
    removed = part.rules.count_removed(Counter(verdicts))
    kept = [found for (_, found), verdict in zip(sample, verdicts, strict=True) if not verdict]
    columns = summarize_columns(describe_records(kept, part.schema, cells_of(part.listing.shards[0])))
    return Selected("sample", len(sample), len(kept), removed, len(kept), columns)
