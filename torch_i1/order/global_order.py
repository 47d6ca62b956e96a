"""The global order: a counter that every rank agrees on, and the steps that it is cut into."""

import itertools
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import gt
from typing import NamedTuple

from torch_i1.base.options import OrderOptions
from torch_i1.errors import ConfigError, StateError
from torch_i1.order.bucketing import Bucketing
from torch_i1.order.carrying import carry_over, goes_on
from torch_i1.order.course import Bookmarks, Course, dealer_for, key_for
from torch_i1.order.dealing import Dealer, SampleDealer
from torch_i1.order.interface import Layout, Order
from torch_i1.order.population import Population
from torch_i1.order.schedule import Phase
from torch_i1.order.served import Served, parse_served, shift, tidy
from torch_i1.order.settings import OrderSettings
from torch_i1.order.state import State, check_counts, check_state, damaged
from torch_i1.order.stretch import Stretch
from torch_i1.order.walk import Place, Walk

_log = logging.getLogger("torch_i1")
# With buckets, so many records of the sources' walks are kept for the other buckets, at 17 bytes each.
_KEPT_MEMBERS = 2**21


class GlobalPosition(NamedTuple):
    epoch: int
    position: int
    """Samples that the job has consumed in this stretch. A finite pass begins a new one."""
    stretch: Stretch
    served: tuple[Served, ...] = ()
    """What some ranks have consumed beyond ``position``."""
    turn: tuple[int, ...] = ()
    """For one of several workers: the global batch, the number of workers, and the steps until its own."""
    marks: Bookmarks | None = None
    """Those of this position, or of one shortly before it."""

    def has_served(self, position: int) -> bool:
        return any(each.covers(position) for each in self.served)


class Step(NamedTuple):
    """One rank's share of a global batch."""

    positions: Sequence[int]
    padded: bool
    """Whether a filler follows, to match the ranks that got one more."""
    end: int
    """The job's position after this step."""


class GlobalOrder(Order[GlobalPosition]):
    """Maps each position of the job to a record, through the mixture and then a keyed permutation of its source.

    A step is the next ``batch_size * world_size`` positions, of which each rank takes a slice. So the sequence of
    records is the same on any layout. ``decode`` and ``join`` give positions in the terms of the run that saved them,
    and ``for_rank`` and ``for_reader`` carry those over to this run's sources, selection and buckets.

    Args:
        bucketing: Gives the buckets for a global batch, if there are any.
        skips: Whether bad records may be left out, with no filler.
    """

    needs_all_ranks = False

    def __init__(
        self,
        settings: OrderSettings,
        populations: Sequence[Population],
        options: OrderOptions,
        bucketing: Callable[[int], Bucketing] | None = None,
        *,
        skips: bool,
    ) -> None:
        self.settings, self.sizes, self._skips = settings, [each.size for each in populations], skips
        self.batch_size, self._remainder, self._start = options.batch_size or 1, options.remainder, options.start
        self._bucketing, kept = bucketing, _KEPT_MEMBERS // len(populations) if bucketing else 0
        self._walks = [
            Walk(population, partial(key_for, settings, source) if settings.shuffle else None, kept)
            for source, population in enumerate(populations)
        ]
        self._course: Course | None = None
        self._finite: tuple[Stretch, Dealer] | None = None

    def course(self, stretch: Stretch) -> Course:
        if (course := self._course) is None or course.stretch != stretch:
            course = self._course = Course(self.settings, stretch, self._walks, self._buckets(stretch.batch))
        return course

    def steps(self, origin: GlobalPosition, layout: Layout) -> Iterator[Step]:
        """One reader's steps from its position on. Workers take the rank's steps in turn."""
        served_until = max((each.stop for each in origin.served), default=0)
        for start, stop in self._bounds(origin, layout, origin.turn[-1] if origin.turn else 0, layout.workers):
            step = self._step(start, stop, layout)
            if start < served_until:
                step = step._replace(positions=[each for each in step.positions if not origin.has_served(each)])
            yield step

    def pass_end(self, position: GlobalPosition, layout: Layout) -> int:
        """Where a finite pass stops when it is continued from this position."""
        whole_end, short = self._rest(position, layout)
        return whole_end + sum(short)

    def count_steps(self, position: GlobalPosition, layout: Layout) -> int:
        """How many steps of a finite pass give this rank something."""
        (whole_end, short), least = self._rest(position, layout), layout.rank if self._remainder == "uneven" else 0
        return (whole_end - position.position) // self._stride(layout) + sum(size > least for size in short)

    def used_of_pass(self, position: GlobalPosition, layout: Layout) -> int:
        if not position.stretch.batch:
            return position.position
        steps = self.count_steps(self.fresh(position.epoch, layout), layout) - self.count_steps(position, layout)
        return steps * self._stride(layout)

    def fresh(self, epoch: int, layout: Layout) -> GlobalPosition:
        """The start of a pass."""
        batch = self._stride(layout) if self._bucketing else 0
        bucketing, sources = self._buckets(batch), list(self.settings.stretch.sources)
        masked = [bool(batch) or walk.population.bits is not None for walk in self._walks]
        counted = not self.settings.repeat and (any(masked) or len(sources) > 1)
        for number, (sizes, used) in enumerate(zip(bucketing.sizes, self.settings.in_use, strict=True)):
            sources[number] = sources[number]._replace(
                walked=((0.0, Place(epoch, 0)),) if masked[number] else None,
                left=tuple(size * used for size in sizes) if counted else None,
            )
        tracks = bucketing.digest if any(masked) else ""
        return GlobalPosition(
            epoch, 0, self.settings.stretch._replace(sources=tuple(sources), batch=batch, tracks=tracks)
        )

    def start(self, epoch: int, layout: Layout) -> GlobalPosition:
        """The start of a pass, or the place that the ``start`` option gives if that comes later."""
        fresh, consumed = self.fresh(epoch, layout), self._start
        if not self.settings.repeat:
            length = self.pass_end(fresh, layout)
            passes, consumed = divmod(consumed, length or consumed + 1)
            if passes < epoch or not length:
                return fresh
            fresh = self.fresh(passes, layout)
        if not self._is_between_steps(position := fresh._replace(position=consumed)):
            raise ConfigError(
                f"With buckets, start={self._start} must lie between two steps, which have {self._stride(layout)} "
                "samples. To change the global batch, resume with I1Loader.load_state_dict()."
            )
        return position

    def advance(
        self, position: GlobalPosition, report: GlobalPosition, layout: Layout, *, empty: bool
    ) -> GlobalPosition:
        if empty:
            return position
        # Ranks that train together take one batch each at a step, however far one of them had to read for it.
        job = report.position
        if self._may_run_ahead(layout) and job > position.position:
            job = min(job, next(self._bounds(position, layout))[1])
        marks = report.marks if job == report.position else position.marks
        return position._replace(
            position=job, served=self._served_up_to(report.position, job, position, layout), marks=marks
        )

    def next_pass(self, position: GlobalPosition, layout: Layout, *, exhausted: bool = False) -> GlobalPosition:
        size, served = self._length(position.stretch), list[Served]()
        if exhausted and self._may_run_ahead(layout):
            # Other ranks may still be in this pass. `join` then needs to know what is gone from it.
            served += self._served_up_to(size, position.position, position, layout)
        return self.fresh(position.epoch + 1, layout)._replace(served=shift(served, -size))

    def join(self, positions: Sequence[GlobalPosition]) -> GlobalPosition:
        earliest, served, exact = min(positions, key=lambda each: each[:2]), list[Served](), True
        uneven = not self.settings.repeat and self._remainder == "uneven"
        length = (
            0 if self.settings.repeat or _is_endless_with_buckets(earliest.stretch) else self._length(earliest.stretch)
        )
        left, tiny = length - earliest.position, self._tiny_steps(earliest, len(positions)) if uneven and length else []
        for rank, each in enumerate(positions):
            passes = each.epoch - earliest.epoch
            lead = each.position + passes * length - earliest.position
            served += shift(each.served, passes * length)
            if not uneven:
                if lead or (self.settings.repeat if passes else _bases(each) != _bases(earliest)):
                    raise _different_steps()
            elif 0 < lead <= left and tiny:
                taken = [start + rank for start, stop in tiny if start + rank < stop <= earliest.position + lead]
                served += [Served(position, position + 1) for position in taken]
            elif lead:
                exact = exact and lead == left and bool(each.served)
        if not exact and not self._skips:
            raise _different_steps()
        if not exact:
            _log.warning(
                "The ranks' states are at different places. The earliest is used, so some records may come twice."
            )
        joined, latest = earliest._replace(served=tuple(served), turn=()), max(positions, key=lambda each: each[:2])
        end = latest.position if latest.epoch == earliest.epoch else length
        if exact and tiny and all(map(joined.has_served, range(earliest.position, min(end, length)))):
            # The ranks behind only had nothing to take. Unlike `served`, this survives a change of the selection.
            return latest._replace(served=shift(served, (earliest.epoch - latest.epoch) * length), turn=())
        return joined

    def for_rank(self, position: GlobalPosition, layout: Layout) -> GlobalPosition:
        position = self._adapt(position._replace(served=tidy(position.served, position.position)), layout)
        position = position._replace(served=tidy(position.served, position.position))
        if not self.settings.repeat:
            whole = self._length(self.fresh(position.epoch, layout).stretch)
            begun = position.position or position.served or self._length(position.stretch) < whole
            if begun and all(map(position.has_served, range(position.position, self.pass_end(position, layout)))):
                return self.next_pass(position, layout)
        if position.served and self._remainder != "uneven":
            raise StateError('In this state some ranks are ahead of others. Resume it with remainder="uneven".')
        return position

    for_job = for_rank

    def for_reader(self, position: GlobalPosition, layout: Layout) -> GlobalPosition:
        now = self._stride(layout), layout.workers
        if (saved := position.turn[:2]) and saved != now:
            raise StateError(
                f"This worker's state was saved with a global batch of {saved[0]} and {saved[1]} workers, not "
                f"{now[0]} and {now[1]}. Keep world_size and the batch size, or use I1Loader, which resumes on any "
                "layout."
            )
        adapted = self._adapt(position, layout)
        if position.turn and adapted.stretch.tracks != position.stretch.tracks:
            raise StateError("This worker's state was saved with other buckets. Use I1Loader, which resumes with any.")
        return adapted._replace(turn=(*now, layout.worker)) if layout.workers > 1 and not saved else adapted

    def encode(self, position: GlobalPosition) -> State:
        own = {"epoch": position.epoch, "position": position.position, "bases": _bases(position)}
        served = {"served": json.dumps(position.served)} if position.served else {}
        turn = {"turn": list(position.turn)} if position.turn else {}
        return self.settings.header(self._stretch_at(position)) | own | served | turn

    def decode(self, state: object, *, strict: bool = True) -> GlobalPosition:
        state = check_state(state)
        stretch = self.settings.read_header(state, strict=strict)
        if not isinstance(turn := state.get("turn", ()), list | tuple) or len(turn) not in (0, 3):
            raise damaged('"turn" is not three numbers')
        (position,), bases = check_counts([state["position"]]), check_counts(state["bases"])
        sources = tuple(source._replace(base=base) for source, base in zip(stretch.sources, bases, strict=True))
        before = sum(bases) if state["version"] == 1 else stretch.before
        stretch = stretch._replace(sources=sources, before=before, since=position)
        if sources[0].left and position > self._length(stretch):
            raise damaged("its position lies beyond the end of its pass")
        return GlobalPosition(
            state["epoch"], position, stretch, parse_served(state.get("served", "[]")), check_counts(turn)
        )

    def _adapt(self, position: GlobalPosition, layout: Layout) -> GlobalPosition:
        """The same place in this run's own terms."""
        saved, fresh = self._stretch_at(position), self.fresh(position.epoch, layout).stretch
        if goes_on(self.settings, saved, fresh) and self._is_between_steps(position):
            pairs = list(zip(saved.sources, fresh.sources, strict=False))
            if any(any(map(gt, was.left or (), now.left or ())) for was, now in pairs):
                raise damaged("more is left of its pass than the data hold")
            sources = [was._replace(content=now.content, revision=now.revision) for was, now in pairs]
            position = position._replace(
                stretch=saved._replace(sources=(*sources, *saved.sources[len(sources) :])), marks=None
            )
        else:
            if position.served:
                _log.warning("Some ranks were ahead of others when this state was saved. Their lead comes again.")
            epoch, stretch = carry_over(
                self.settings, saved, position.epoch, fresh, self._walks, self._buckets(fresh.batch)
            )
            position = GlobalPosition(epoch, 0, stretch, turn=position.turn)
        source, *removed = position.stretch.sources
        if self.settings.repeat or source.left or not self.sizes[0]:
            return position
        # A lone plain source counts from the start of its pass. An endless job's counter runs on through the passes.
        passes = max(0, source.base + position.position - 1) // self.sizes[0]
        by = source.base - passes * self.sizes[0]
        stretch = fresh._replace(sources=(fresh.sources[0], *([] if passes else removed)))
        return GlobalPosition(
            position.epoch + passes, position.position + by, stretch, shift(position.served, by), position.turn
        )

    def _stretch_at(self, position: GlobalPosition) -> Stretch:
        stretch = position.stretch
        if stretch.since == position.position or not any(source.walked for source in stretch.present):
            return stretch._replace(since=position.position)
        return self.course(stretch).stretch_at(position.position, position.marks)

    def _buckets(self, batch: int) -> Bucketing:
        return self._bucketing(batch) if self._bucketing else Bucketing.none(self.sizes)

    def _stride(self, layout: Layout) -> int:
        return self.batch_size * layout.world_size

    def _finite_dealer(self, stretch: Stretch) -> Dealer:
        """It needs nothing of this run, so it also serves a stretch that is still to be carried over."""
        if (known := self._finite) is None or known[0] != stretch:
            plain = SampleDealer([Phase(0, (self.sizes[0],))])
            known = self._finite = stretch, dealer_for(stretch, list) if stretch.sources[0].left else plain
        return known[1]

    def _length(self, stretch: Stretch) -> int:
        """Of a finite stretch."""
        return sum(sum(source.left or ()) for source in stretch.present) if stretch.sources[0].left else self.sizes[0]

    def _rest(self, position: GlobalPosition, layout: Layout) -> tuple[int, Sequence[int]]:
        whole_end, short = self._finite_dealer(position.stretch).rest(position.position, self._stride(layout))
        return whole_end, () if self._remainder == "drop" else short

    def _bounds(
        self, origin: GlobalPosition, layout: Layout, first: int = 0, every: int = 1
    ) -> Iterator[tuple[int, int]]:
        """Where some of the job's steps from a position on start and stop."""
        stride = self._stride(layout)
        whole_end, short = (None, ()) if self.settings.repeat else self._rest(origin, layout)
        start = origin.position + first * stride
        while whole_end is None or start < whole_end:
            yield start, start + stride
            start += every * stride
        edges = list(itertools.accumulate(short, initial=whole_end))
        yield from list(itertools.pairwise(edges))[(start - whole_end) // stride :: every]

    def _is_between_steps(self, position: GlobalPosition) -> bool:
        """Without buckets, a step may begin anywhere."""
        if not (batch := position.stretch.batch):
            return True
        whole_end, short = (None, ()) if self.settings.repeat else self._finite_dealer(position.stretch).rest(0, batch)
        if whole_end is None or position.position <= whole_end:
            return position.position % batch == 0
        return position.position in itertools.accumulate(short, initial=whole_end)

    def _tiny_steps(self, position: GlobalPosition, ranks: int) -> list[tuple[int, int]]:
        """The rest of a pass, if each of its steps has fewer records than there are ranks. The first get one each."""
        whole_end, short = self._finite_dealer(position.stretch).rest(
            position.position, position.stretch.batch or ranks
        )
        if whole_end > position.position or max(short, default=ranks) >= ranks:
            return []
        return list(itertools.pairwise(itertools.accumulate(short, initial=whole_end)))

    def _step(self, start: int, stop: int, layout: Layout) -> Step:
        share, extra = divmod(stop - start, layout.world_size)
        first = start + layout.rank * share + min(layout.rank, extra)
        padded = self._remainder == "pad" and 0 < extra <= layout.rank
        return Step(range(first, first + share + (layout.rank < extra)), padded, stop)

    def _may_run_ahead(self, layout: Layout) -> bool:
        return self._remainder == "uneven" and layout.world_size > 1

    def _served_up_to(self, stop: int, job: int, before: GlobalPosition, layout: Layout) -> tuple[Served, ...]:
        """What is consumed beyond the ``job``'s position, once this rank has read its own shares up to ``stop``."""
        if stop <= job and not before.served:
            return ()
        whole_end, short = (stop, ()) if self.settings.repeat else self._rest(before._replace(position=job), layout)
        shares = Served(
            job + layout.rank * self.batch_size, min(stop, whole_end), self._stride(layout), self.batch_size
        )
        bounds = itertools.pairwise(itertools.accumulate(short, initial=whole_end))
        last = [self._step(*each, layout).positions for each in bounds if each[1] <= stop]
        earlier = [each for each in before.served if not each.is_continued_by(shares)]
        return tidy([*earlier, shares, *(Served(each[0], each[-1] + 1) for each in last if each)], job)


def _bases(position: GlobalPosition) -> list[int]:
    return [source.base for source in position.stretch.sources]


def _is_endless_with_buckets(stretch: Stretch) -> bool:
    return bool(stretch.batch) and not stretch.sources[0].left


def _different_steps() -> StateError:
    return StateError("The ranks' states were saved at different steps. Save them all at the same one.")
