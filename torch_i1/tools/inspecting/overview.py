"""All that ``info`` finds out about a job's sources, one source at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch_i1.base import checks
from torch_i1.base.buckets import with_shapes
from torch_i1.order.population import Population
from torch_i1.sources.selection import RuleFiles, report
from torch_i1.sources.source_set import ListedSource
from torch_i1.tfrecord.schema import Schema
from torch_i1.tools.inspecting.sample import Sample
from torch_i1.tools.inspecting.selected import (
    Selected,
    catalog_is_worth_it,
    population_of,
    select_from_catalog,
    select_from_sample,
)
from torch_i1.tools.inspecting.summary import Summary, summarize
from torch_i1.tools.source import CommandSource

if TYPE_CHECKING:
    from torch_i1.tools.inspecting.buckets import BucketReport


@dataclass(frozen=True)
class SourceOverview:
    summary: Summary
    selected: Selected
    shares: dict[int, float]
    listed: ListedSource
    population: Population | None
    """None if only a sample was read."""


class Overview:
    """``catalog`` asks for every source's catalog. Buckets need that in any case."""

    def __init__(self, source: CommandSource, *, samples: int, catalog: bool) -> None:
        get = source.settings.get
        self.buckets = with_shapes(get("buckets"), get("size", 256))
        self.parts: list[SourceOverview] = []
        self._source, self._samples, self._catalog = source, samples, catalog or self.buckets is not None
        self._files = RuleFiles(source.options)

    def add(self, number: int, advance: Callable[[int], object]) -> SourceOverview:
        given = self._source.parts[number]
        source, listing, sample = self._source.only(given), self._source.list(given), Sample()
        summary = summarize(source, listing, sample, self._samples, advance)
        listed = source.selecting(listing, Schema(**summary.schema), self._files)
        population = population_of(listed) if self._catalog or catalog_is_worth_it(listed) else None
        selected = select_from_catalog(listed, population) if population else select_from_sample(listed, sample.records)
        self.parts.append(SourceOverview(summary, selected, self._source.shares(number), listed, population))
        return self.parts[-1]

    def unmatched(self) -> list[str]:
        """A line for each list or table with names that match no record. Only whole catalogs can tell."""
        ruled = [part for part in self.parts if part.listed.rules]
        if not all(part.population for part in ruled):
            return []
        return report((part.listed.selection for part in ruled), with_counts=False)

    def bucket_report(self) -> "BucketReport | None":
        if self.buckets is None:
            return None
        from torch_i1.tools.inspecting.buckets import report_buckets

        batch_size, world_size = (
            checks.integer(name, self._source.settings.get(name, 1), least=1) for name in ("batch_size", "world_size")
        )
        listed = [part.listed for part in self.parts]
        populations = [part.population for part in self.parts if part.population]
        in_use = [not part.shares or any(part.shares.values()) for part in self.parts]
        return report_buckets(listed, populations, in_use, self.buckets, batch_size * world_size)
