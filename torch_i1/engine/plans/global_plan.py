"""The global order's spans: single records, looked up in the sources' indexes."""

import itertools
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from torch_i1.base.records import corrupt_record
from torch_i1.engine.chunks import Span, Spans, salt_for
from torch_i1.engine.feed import Feed
from torch_i1.engine.plans.buckets import BucketPlan
from torch_i1.engine.plans.plan import Plan
from torch_i1.errors import ConfigError, SourceError, TooManyErrors
from torch_i1.order.bucketing import Shape
from torch_i1.order.course import Draw, Draws
from torch_i1.order.global_order import GlobalOrder, GlobalPosition, Step
from torch_i1.order.interface import Layout
from torch_i1.order.population import Population
from torch_i1.storage import Listing
from torch_i1.tfrecord.index import Index

# NumPy's cost is per call, so many chunks are looked up together: few at first, as the index may be cold.
_LOOKUP_RECORDS = (0, 256, 1024, 4096)
_MOST_WALKED_RECORDS = 8192


class GlobalPlan(Plan):
    name, reads_blocks = "global", False

    def __post_init__(self) -> None:
        super().__post_init__()
        for shard in itertools.chain.from_iterable(listing.shards for listing in self.sources.listings):
            if shard.container == "parquet":
                raise ConfigError(
                    f'order="global" needs records that can be read one by one, but {shard.path} is Parquet. '
                    'Leave order="auto", or convert it with `torch-i1 pack`.'
                )
            if shard.compression:
                raise ConfigError(
                    f'order="global" needs uncompressed shards, but {shard.path} is {shard.compression}. '
                    'Decompress it, or leave order="auto".'
                )

    @cached_property
    def populations(self) -> list[Population]:
        populations = []
        for part, used in zip(self.sources.parts, self.settings.in_use, strict=True):
            _compare_with_metadata(part.listing, index := part.index())
            populations.append(part.population(len(index), self._shapes))
            if self.options.repeat and used and not populations[-1].size:
                raise SourceError(
                    f"{part.listing.label}{part.split.slice_text} has no records, so it cannot be repeated."
                )
        return populations

    @cached_property
    def buckets(self) -> BucketPlan | None:
        if not self._shapes:
            return None
        return BucketPlan(self.sources.parts, self.populations, self.settings.in_use, self._shapes)

    @property
    def _shapes(self) -> Sequence[Shape]:
        return (self.options.buckets and self.options.buckets.shapes) or ()

    @cached_property
    def order(self) -> GlobalOrder:
        skips = self.sources.options.on_error == "skip" and self.options.buckets is None
        return GlobalOrder(self.settings, self.populations, self.options, self.buckets, skips=skips)

    def notes(self) -> Sequence[str]:
        lines = self.sources.report()
        if self.options.order == "auto" and self.options.start and not self._is_global_anyway:
            lines += (
                "With start, remote shards are read in the global order. If the run began in the stream order, "
                'records will come again: load its state instead. Pass order="global" to all of a run\'s jobs.',
            )
        return (*lines, *self.buckets.warnings(self.chunk_size * self.layout().world_size)) if self.buckets else lines

    @property
    def _is_global_anyway(self) -> bool:
        parts = self.sources.parts
        is_local = all(shard.local or shard.bundle for part in parts for shard in part.listing.shards)
        return is_local or bool(self.options.buckets) or any(part.split.slice_text for part in parts)

    @property
    def has_fillers(self) -> bool:
        # A rank that lost its whole share of a step would run ahead, and then have another shape than the others.
        return self.options.remainder != "uneven" or self.options.buckets is not None

    def count_steps(self, epoch: int | None, layout: Layout) -> int:
        if not self.has_fillers and self.sources.options.on_error == "skip":
            raise TypeError('With remainder="uneven", bad records are dropped, so there is no len(). See num_records.')
        return self.order.count_steps(
            self.order.fresh(0, layout) if epoch is None else self.order.start(epoch, layout), layout
        )

    def count_records(self) -> int:
        known = super().count_records()
        return sum(self.order.sizes) if known is None else known

    def spans(self, position: GlobalPosition, layout: Layout) -> Feed:
        # Each index keeps a file open, so only a plan that is being read holds them.
        self._indexes = [part.index() for part in self.sources.parts]
        self._shards = [np.array(listing.shards, object) for listing in self.sources.listings]
        self._course = self.order.course(position.stretch)
        self._raise_known_damage()
        records = sum(itertools.compress(self.order.sizes, self.settings.in_use))
        if not self.options.repeat and records and not self.order.pass_end(self.order.fresh(0, layout), layout):
            logging.getLogger("torch_i1").warning(
                'With remainder="drop", %d records make no batch of %d.',
                *(records, self.order.batch_size * layout.world_size),
            )
        return self._chunks(position, layout)

    def filler_for(self, span: Span) -> Span:
        assert span.draw is not None
        return self._filler(span.draw, span.shape, span.attempt + 1)

    def release(self, deadline: float) -> None:
        self._indexes = []

    def _chunks(self, origin: GlobalPosition, layout: Layout) -> Feed:
        course = self._course
        # After a chunk of its own, a worker waits for each of the others to have one.
        turn = (*origin.turn[:2], layout.workers - 1) if origin.turn else ()
        marks = course.marks_at(origin.position, origin.marks)
        # A walk covers the other readers' records too, so it must not look as far ahead.
        for groups in self._lookups(self.order.steps(origin, layout), layout.readers if marks else 1):
            positions = itertools.chain.from_iterable(step.positions for group in groups for step in group)
            draws, later = course.draw(origin.epoch, positions, marks, groups[-1][-1].end)
            sizes = [sum(len(step.positions) for step in group) for group in groups]
            shapes = [course.shape_at(group[-1].end - 1) for group in groups]
            spans, stop = self._look_up(draws, list(itertools.chain(*map(itertools.repeat, shapes, sizes)))), 0
            for group, size, shape in zip(groups, sizes, shapes, strict=True):
                chunk = spans.part(slice(stop, stop := stop + size))
                if group[-1].padded:
                    # No record has a slot past the pass's end, so it is free to stand for this rank's padding.
                    slot = (self.populations[0].total if marks else self.order.sizes[0]) + layout.rank
                    chunk = Spans.of([*chunk, self._filler((0, origin.epoch, slot), shape, 1)])
                if group is groups[-1]:
                    marks = later
                if chunk or origin.served:
                    yield chunk or None, origin._replace(position=group[-1].end, turn=turn, marks=marks)

    def _lookups(self, steps: Iterator[Step], readers: int) -> Iterator[list[list[Step]]]:
        """The steps of each chunk, for as many chunks as are looked up together."""
        chunks = iter(lambda: list(itertools.islice(steps, self.chunk_size // self.order.batch_size)), [])
        for records in itertools.chain(_LOOKUP_RECORDS, itertools.repeat(_LOOKUP_RECORDS[-1])):
            records = min(records, _MOST_WALKED_RECORDS // readers)
            if not (groups := list(itertools.islice(chunks, max(1, records // self.chunk_size)))):
                return
            yield groups

    def _filler(self, draw: Draw, shape: Shape | None, attempt: int) -> Span:
        if (draws := self._course.filler(draw, shape, attempt)) is None:
            raise TooManyErrors(f"No record of {self.settings.labels[draw[0]]} is sound. The log says why.")
        (span,) = self._look_up([draws], [shape])
        return span._replace(draw=draw, attempt=attempt)

    def _look_up(self, by_source: Iterable[Draws], shapes: Sequence[Shape | None]) -> Spans:
        count = len(shapes)
        sources, slots, numbers, starts, stops = np.empty((5, count), np.int64)
        shards, fingerprints, epochs, salts, problems = np.empty((5, count), object)
        for draws in by_source:
            source, rows = draws.source, draws.rows
            fingerprint, index = self.sources.parts[source].listing.fingerprint, self._indexes[source]
            numbers[rows], starts[rows], stops[rows] = index.locate(draws.records)
            sources[rows], slots[rows], fingerprints[rows] = source, draws.slots, fingerprint
            shards[rows] = self._shards[source][numbers[rows]]
            passes = [(epoch, salt_for(self.options.seed, fingerprint, epoch)) for epoch in draws.epochs]
            epochs[rows], salts[rows] = np.array(passes, object)[draws.epoch_of].T
            if index.damage:
                problems[rows] = list(map(index.damage.get, draws.records.tolist()))
        return Spans(
            ["record"] * count,
            *(field.tolist() for field in (shards, starts, stops, sources, fingerprints, numbers, salts)),
            list(zip(sources.tolist(), epochs.tolist(), slots.tolist(), strict=True)),
            [0] * count,
            problems.tolist(),
            shapes,
        )

    def _raise_known_damage(self) -> None:
        """Damage that the index has found is better raised now than hours into the run."""
        if self.sources.options.on_error != "raise":
            return
        for source in itertools.compress(range(len(self._indexes)), self.settings.in_use):
            for record, problem in self._indexes[source].damage.items():
                if self.populations[source].contains(records := np.array([record]))[0]:
                    (number,), (start,), _ = self._indexes[source].locate(records)
                    raise corrupt_record(self._shards[source][number].where(start), problem)


def _compare_with_metadata(listing: Listing, index: Index) -> None:
    for shard, declared, found in zip(listing.shards, listing.declared_counts, index.counts.tolist(), strict=False):
        if declared is not None and declared != found:
            warnings.warn(
                f"{shard.path} has {found:,} records, but dataset_info.json's shardLengths says {declared:,}. "
                "The download may be partial; the records that are there are used.",
                stacklevel=1,
            )
            return
