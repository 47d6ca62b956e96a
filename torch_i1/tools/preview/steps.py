"""The samples that a job got, some steps after a saved state or its start."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch_i1.base import checks
from torch_i1.dataset import parts_of
from torch_i1.engine.plans.global_plan import GlobalPlan
from torch_i1.errors import ConfigError, StateError
from torch_i1.loader import I1Loader
from torch_i1.order.global_order import GlobalOrder, GlobalPosition
from torch_i1.order.interface import Layout
from torch_i1.order.lanes import Lanes
from torch_i1.order.state import State
from torch_i1.order.stream_order import parse_readers
from torch_i1.order.stretch import Stretch
from torch_i1.tools.preview.cards import Card, cards_of, open_loader

_ASK_FOR_REPEAT = "That step depends on whether the job had repeat=True. Pass --repeat or --no-repeat."


@dataclass(frozen=True, kw_only=True)
class StepFinder:
    """Does what the job's ranks did. The global order skips to a step, and the stream order has to read up to it."""

    settings: Mapping[str, Any]
    """The job's arguments for the dataset and the loader. A state's own seed, shuffle and order win over them."""
    states: Sequence[State]
    ahead: int
    """1 is the first batch after the states."""
    rank: int | None
    """None for all."""
    strict: bool
    advance: Callable[[int], object]

    def cards(self) -> Iterator[Card]:
        settings = dict(self.settings)
        if not settings.get("batch_size"):
            raise ConfigError("A step depends on the job's batch size on each rank. Pass --batch-size.")
        checks.integer("batch_size", settings["batch_size"], least=1)
        if any("turn" in state for state in self.states):
            raise StateError("This is the state of one worker of a DataLoader. preview needs that of an I1Loader.")
        if self.states:
            settings |= {key: self.states[0][key] for key in ("seed", "order")}
            settings |= {"shuffle": bool(self.states[0]["shuffle"]), **_repeat_of(self.states[0])}
        if self.states and settings["order"] == "stream":
            return self._replay(settings, self._saved_ranks(settings))
        world_size = self._world_size(settings)
        if self.rank is not None and self.rank >= world_size:
            raise ConfigError(f"--rank {self.rank} is not below --world-size {world_size}. Ranks count from 0.")
        # The global order gives one rank with the whole batch the samples that all ranks get together.
        whole = {"batch_size": settings["batch_size"] * world_size, "rank": 0, "world_size": 1}
        loader = open_loader(settings | whole | {"num_workers": 0})
        if isinstance(plan := parts_of(loader.dataset)[0].plan, GlobalPlan):
            return self._skip(loader, plan.order, world_size, knows_repeat="repeat" in settings)
        workers = max(1, settings.get("num_workers", 0))
        return self._replay(settings, {rank: Layout(rank, world_size, 0, workers) for rank in range(world_size)})

    def _world_size(self, settings: Mapping[str, Any]) -> int:
        if "world_size" in settings:
            return checks.integer("world_size", settings["world_size"], least=1)
        if len(self.states) > 1:
            return len(self.states)
        if self.states and (batch := Stretch.decode(self.states[0]).batch) and not batch % settings["batch_size"]:
            return int(batch // settings["batch_size"])
        raise ConfigError("A step depends on the job's number of data-parallel ranks. Pass --world-size.")

    def _skip(self, loader: I1Loader, order: GlobalOrder, world_size: int, *, knows_repeat: bool) -> Iterator[Card]:
        start = order.load(self.states, Layout(), strict=self.strict) if self.states else order.start(0, Layout())
        position = _steps_later(order, start, self.ahead - 1)
        if not knows_repeat and (position.epoch > start.epoch or not _next_step_is_whole(order, position)):
            raise ConfigError(_ASK_FOR_REPEAT)
        loader.load_state_dict(order.encode(position))
        with loader:
            cards = list(cards_of(self._batch(loader, 0), loader))
        share, extra = divmod(len(cards), world_size)
        ranks = [rank for rank in range(world_size) for _ in range(share + (rank < extra))]
        for card, rank in zip(cards, ranks, strict=True):
            if self.rank in (None, rank):
                yield replace(card, rank=rank)

    def _saved_ranks(self, settings: Mapping[str, Any]) -> dict[int, Layout]:
        """A state does not tell lanes from ranks, so the job's settings must."""
        readers = [
            reader.layout for state in self.states for reader in parse_readers(state["readers"], len(state["sources"]))
        ]
        saved = readers[0].world_size
        if settings.get("lanes") == saved and readers[0].workers == 1:
            world_size = self._world_size(settings)
            if each := Lanes(saved, settings["batch_size"]).per_rank(world_size):
                return {lane.rank // each: Layout(lane.rank // each, world_size) for lane in readers}
        if settings.get("world_size", saved) != saved:
            raise ConfigError(
                f"The state is that of {saved} ranks or lanes, and not of --world-size {settings['world_size']}. "
                "If the job has lanes, pass its --config. Otherwise leave --world-size out."
            )
        return {reader.rank: reader for reader in readers}

    def _replay(self, settings: dict[str, Any], layouts: Mapping[int, Layout]) -> Iterator[Card]:
        if self.rank is not None and self.rank not in layouts:
            raise ConfigError(f"There is no rank {self.rank} here, only {sorted(layouts)!s:.100}. Pass its own state.")
        for rank in sorted(layouts) if self.rank is None else [self.rank]:
            _, world_size, _, workers = layouts[rank]
            place = {"rank": rank, "world_size": world_size, "num_workers": 0 if workers == 1 else workers}
            with open_loader(settings | place) as loader:
                if self.states:
                    loader.load_state_dict(self.states, strict=self.strict)
                batch = self._batch(loader, self.ahead - 1, may_cross_passes="repeat" in settings)
            yield from (replace(card, rank=rank) for card in cards_of(batch, loader))

    def _batch(self, loader: I1Loader, skip: int, *, may_cross_passes: bool = True) -> dict[str, Any]:
        """Each loop over a finite loader is its next pass. Only the first may be empty."""
        for loop in itertools.count():
            before = skip
            for batch in loader:
                self.advance(1)
                if not skip:
                    return batch
                skip -= 1
            if not may_cross_passes:
                raise ConfigError(_ASK_FOR_REPEAT)
            if loop and skip == before:
                break
        raise ConfigError("With these settings a pass has no batch. Check --batch-size and --world-size.")


def _repeat_of(state: State) -> dict[str, bool]:
    """Empty where the state is the same either way, which is for one source with no selection or buckets."""
    if state["order"] == "stream":
        return {"repeat": bool(state["repeat"])}
    first, *others = Stretch.decode(state).present
    return {"repeat": not first.left} if others or first.walked else {}


def _steps_later(order: GlobalOrder, position: GlobalPosition, steps: int) -> GlobalPosition:
    while not order.settings.repeat and steps >= (left := order.count_steps(position, Layout())):
        position, steps = order.next_pass(position, Layout()), steps - left
        if not (whole := order.count_steps(position, Layout())):
            return position
        passes, steps = divmod(steps, whole)
        position = order.fresh(position.epoch + passes, Layout())
    if not steps:
        return position
    # To the order, a reader that takes every so-manyth step is one of several workers. That skips without counting.
    (last,) = itertools.islice(order.steps(position._replace(turn=(steps - 1,)), Layout()), 1)
    return position._replace(position=last.end)


def _next_step_is_whole(order: GlobalOrder, position: GlobalPosition) -> bool:
    return order.pass_end(position, Layout()) - position.position >= order.batch_size
