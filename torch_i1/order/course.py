"""One stretch of the global order: the record at each of its positions."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from torch_i1.order.bucketing import Bucketing, Shape
from torch_i1.order.dealing import BucketDealer, Dealer, SampleDealer
from torch_i1.order.hashing import derive_key, words
from torch_i1.order.permutation import permute
from torch_i1.order.population import Records
from torch_i1.order.schedule import Phase
from torch_i1.order.settings import OrderSettings
from torch_i1.order.stretch import Stretch
from torch_i1.order.tracks import Frontier, Run, Track, frontier_of
from torch_i1.order.walk import Place, Walk

Draw: TypeAlias = tuple[int, int, int]
"""A source, one of its passes, and a slot in that pass: with a frontier, an index of the walk."""


class Draws(NamedTuple):
    """Those of some draws that come from one source."""

    source: int
    rows: NDArray[np.intp]
    epochs: list[int]
    epoch_of: NDArray[np.intp]
    """For each row, an index into ``epochs``."""
    slots: NDArray[np.int64]
    records: Records


class Bookmark(NamedTuple):
    """Where a track is once it has served ``served`` positions. It saves walking there again."""

    served: int
    place: Place


Bookmarks: TypeAlias = dict[int, Bookmark]
"""By track."""


def key_for(settings: OrderSettings, source: int, purpose: str, *parts: int) -> int:
    return derive_key(purpose, settings.seed, settings.sources[source], *parts)


def dealer_for(stretch: Stretch, sizes: Callable[[], Sequence[Sequence[int]]]) -> Dealer:
    """``sizes`` gives the tracks' sizes, which only an endless stretch with buckets needs."""
    left = [source.left for source in stretch.present if source.left]
    if stretch.batch and left:
        return BucketDealer.finite(left, stretch.batch)
    if stretch.batch:
        return BucketDealer.endless(sizes(), stretch.phases, stretch.batch, stretch.before)
    if left:
        return SampleDealer([Phase(0, tuple(count for (count,) in left))])
    return SampleDealer(stretch.phases, before=stretch.before, owed=[source.owed for source in stretch.present])


def tracks_of(walk: Walk, bucketing: Bucketing, source: int, frontier: Frontier) -> list[Track]:
    ranges = zip(bucketing.sizes[source], itertools.pairwise(bucketing.edges), strict=True)
    return [Track(walk, size, low, high, frontier) for size, (low, high) in ranges]


class Course:
    """A source without a frontier is pure arithmetic. One with a frontier is walked, onwards from the ``Bookmarks``."""

    def __init__(self, settings: OrderSettings, stretch: Stretch, walks: Sequence[Walk], bucketing: Bucketing) -> None:
        self._settings, self.stretch, self._walks, self._bucketing = settings, stretch, walks, bucketing
        self.dealer, self._buckets = dealer_for(stretch, lambda: bucketing.sizes), len(bucketing.shapes)
        self.tracks = {
            source * self._buckets + bucket: track
            for source, state in enumerate(stretch.present)
            if state.walked
            for bucket, track in enumerate(tracks_of(walks[source], bucketing, source, state.walked))
        }

    def shape_at(self, position: int) -> Shape | None:
        return self._bucketing.shapes[self.dealer.bucket_at(position)]

    def marks_at(self, position: int, earlier: Bookmarks | None) -> Bookmarks:
        """From those of an earlier position, or else from the stretch's frontiers."""
        if not self.tracks:
            return {}
        if not earlier:
            counts = self.dealer.counts(self.stretch.since)
            earlier = {number: Bookmark(counts[number], track.first) for number, track in self.tracks.items()}
        counts, marks = self.dealer.counts(position), dict(earlier)
        moving = {n: self.tracks[n].skip(mark.place, counts[n] - mark.served) for n, mark in earlier.items()}
        # The tracks move side by side, so that a source's buckets share each block of its walk.
        while moving:
            for number, places in list(moving.items()):
                if (place := next(places, None)) is None:
                    del moving[number]
                else:
                    marks[number] = Bookmark(counts[number], place)
        return marks

    def stretch_at(self, position: int, earlier: Bookmarks | None) -> Stretch:
        """The same stretch, with its frontiers as they are at a position."""
        marks, sources = self.marks_at(position, earlier), list(self.stretch.sources)
        for source, group in itertools.groupby(self.tracks, lambda number: number // self._buckets):
            numbers = list(group)
            frontier = frontier_of([self.tracks[n] for n in numbers], [marks[n].place for n in numbers])
            sources[source] = sources[source]._replace(walked=frontier)
        return self.stretch._replace(sources=tuple(sources), since=position)

    def draw(self, epoch: int, positions: Iterable[int], marks: Bookmarks, end: int) -> tuple[list[Draws], Bookmarks]:
        """What fills some ascending positions before ``end``, which are the rows, and the marks at ``end``."""
        most = end + self.stretch.before + max(source.base for source in self.stretch.sources)
        # Python's own integers, where NumPy's could overflow.
        array = np.fromiter(positions, np.int64 if most < 2**62 else object)
        draws, later, runs = [], dict(marks), {}
        for number, count in enumerate(self.dealer.counts(end) if self.tracks else ()):
            if number in marks and count > marks[number].served:
                runs[number], place = self.tracks[number].take(marks[number].place, count - marks[number].served)
                later[number] = Bookmark(count, place)
        walked = defaultdict(list)
        for number, rows, earlier in self.dealer.locate_all(array):
            if number in marks:
                walked[number // self._buckets].append((rows, earlier - marks[number].served, runs[number]))
            else:
                draws.append(self._compute(number, rows, epoch, earlier + self.stretch.sources[number].base))
        return draws + [_pick(source, parts) for source, parts in walked.items()], later

    def filler(self, draw: Draw, shape: Shape | None, attempt: int) -> Draws | None:
        """The record that stands in. Attempts count from 1, and visit all of its track first. At last there is None."""
        (first, epoch, _), own = draw, self._bucketing.shapes.index(shape)
        key, rows = key_for(self._settings, first, "filler", *draw[1:]), np.zeros(1, np.intp)
        # A source may have next to nothing in a bucket or in a finite pass. The others then help out. Records that
        # have no picture all count as square, so a whole bucket may be bad, and then the other buckets do.
        helpers = len(self._walks) if shape or not self._settings.repeat else 1
        for turn, offset in itertools.product(range(self._buckets), range(helpers)):
            source, bucket = (first + offset) % len(self._walks), (own + turn) % self._buckets
            size = self._bucketing.sizes[source][bucket] * self._settings.in_use[source]
            if attempt > size:
                attempt -= size
            elif (number := source * self._buckets + bucket) in self.tracks:
                return _pick(source, [(rows, rows, [self.tracks[number].any_record(epoch, key, attempt)])])
            else:
                return self._compute(source, rows, epoch, np.array([(key + attempt) % size]))
        return None

    def _compute(self, source: int, rows: NDArray[np.intp], epoch: int, counts: NDArray[Any]) -> Draws:
        records = self._walks[source].population.plain_slice
        passes, epoch_of = np.unique(counts // len(records), return_inverse=True)
        epochs, slots = [epoch + each for each in passes.tolist()], (counts % len(records)).astype(np.int64)
        places = slots
        if self._settings.shuffle:
            keys = words([key_for(self._settings, source, "records", each) for each in epochs])
            places = permute(slots, len(records), keys[epoch_of])
        return Draws(source, rows, epochs, epoch_of, slots, places + records.start)


def _pick(source: int, parts: Sequence[tuple[NDArray[np.intp], NDArray[Any], Sequence[Run]]]) -> Draws:
    """Each part has rows, and for each row an offset into its runs."""
    runs, offsets, length = list[Run](), [], 0
    for _, own_offsets, own_runs in parts:
        offsets.append(own_offsets + length)
        runs += own_runs
        length += sum(len(run.records) for run in own_runs)
    chosen, (epochs, indexes, records) = np.concatenate(offsets).astype(np.intp), zip(*runs, strict=True)
    distinct = {epoch: number for number, epoch in enumerate(dict.fromkeys(epochs))}
    epoch_of = np.repeat([distinct[epoch] for epoch in epochs], list(map(len, records)))[chosen]
    rows = np.concatenate([rows for rows, _, _ in parts])
    return Draws(
        source, rows, list(distinct), epoch_of, np.concatenate(indexes)[chosen], np.concatenate(records)[chosen]
    )
