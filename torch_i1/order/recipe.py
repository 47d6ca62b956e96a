"""What decides an order, which a saved state must agree with, and who is reading it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from torch_i1.errors import StateError

STATE_VERSION = 1
State: TypeAlias = dict[str, Any]
_OWN_KEYS = {"global": ("position", "bases"), "stream": ("repeat", "block_bytes", "readers")}
_SHARED_KEYS = ("seed", "shuffle", "sources", "weights", "revisions", "epoch")


class Layout(NamedTuple):
    """One reader's place in the job. A process without workers is worker 0 of 1."""

    rank: int = 0
    world_size: int = 1
    worker: int = 0
    workers: int = 1

    @property
    def reader(self) -> int:
        # A rank's readers share a remainder modulo world_size, so it can change its workers by itself.
        return self.worker * self.world_size + self.rank

    @property
    def readers(self) -> int:
        return self.workers * self.world_size


@dataclass(frozen=True)
class Recipe:
    order: Literal["global", "stream"]
    seed: int
    shuffle: bool
    repeat: bool
    sources: tuple[str, ...]
    """Each source's fingerprint, followed by its slice if it has one."""
    weights: tuple[int, ...]
    revisions: tuple[str, ...]
    labels: tuple[str, ...]
    """For messages only: paths stay out of states."""

    def header(self) -> State:
        # Flat lists: torch.distributed.checkpoint would spread nested values over keys that vary.
        return {
            "version": STATE_VERSION,
            "order": self.order,
            "seed": self.seed,
            "shuffle": self.shuffle,
            "sources": list(self.sources),
            "weights": list(self.weights),
            "revisions": list(self.revisions),
        }

    def is_same_mixture(self, state: Mapping[str, Any]) -> bool:
        return (tuple(state["sources"]), tuple(state["weights"])) == (self.sources, self.weights)

    def match(self, state: object, *, strict: bool) -> list[int | None]:
        """Each source's place in the state, or None if it is new. Raises StateError if the state does not fit."""
        state = _checked(state)
        settings = ["order", "seed", "shuffle"] + (["repeat"] if state["order"] == "stream" else [])
        differences = [
            f"it was saved with {name}={state[name]!r}, but now {name}={getattr(self, name)!r}"
            for name in settings
            if state[name] != getattr(self, name)
        ]
        if differences:
            raise StateError(f"The state does not fit: {'; '.join(differences)}. Use the run's own settings.")
        unclaimed = list(state["sources"])
        places: list[int | None] = []
        for source in self.sources:
            places.append(place := unclaimed.index(source) if source in unclaimed else None)
            if place is not None:
                unclaimed[place] = None
        if strict and not self.is_same_mixture(state):
            raise StateError(
                f"The state does not fit: {self._describe_difference(state, places)}. Use the run's own sources, "
                "or pass strict=False to carry on with those that remain."
            )
        return places

    def _describe_difference(self, state: Mapping[str, Any], places: list[int | None]) -> str:
        new = [
            f"the source {label} (fingerprint {source}) is not in it: its data (shard names, sizes) or split differ"
            for label, source, place in zip(self.labels, self.sources, places, strict=True)
            if place is None
        ]
        gone = [
            f"its source {place} (fingerprint {source}{f', Hub commit @{revision}' if revision else ''}) is missing"
            for place, (source, revision) in enumerate(zip(state["sources"], state["revisions"], strict=True))
            if place not in places
        ]
        if new or gone:
            return "; ".join(new + gone)
        if tuple(state["sources"]) != self.sources:
            return "the mixture's sources are listed in another order"
        return f"the mixture's weights were {list(state['weights'])}, but are now {list(self.weights)}"


def _checked(state: object) -> Mapping[str, Any]:
    if not isinstance(state, Mapping) or "version" not in state or str(state.get("order")) not in _OWN_KEYS:
        raise StateError(f"This is not a torch_i1 state: {state!r:.80}. Pass what state_dict() returned.")
    if state["version"] != STATE_VERSION:
        raise StateError(
            f"The state has format version {state['version']!r}, and this release reads {STATE_VERSION}. "
            "Upgrade torch_i1."
        )
    if missing := [key for key in _SHARED_KEYS + _OWN_KEYS[state["order"]] if key not in state]:
        raise StateError(f"The state lacks {missing}. Pass all of what state_dict() returned.")
    columns = [state[key] for key in ("sources", "weights", "revisions", "bases", "block_bytes") if key in state]
    if not all(isinstance(column, list | tuple) and len(column) == len(columns[0]) for column in columns):
        raise StateError("The state is damaged: its lists of sources disagree. Use an earlier checkpoint.")
    counters = [state["epoch"], state.get("position", 0), *state["weights"], *columns[-1]]
    if not all(isinstance(counter, int) and counter >= 0 for counter in counters):
        raise StateError("The state is damaged: a counter is not a whole number. Use an earlier checkpoint.")
    if not all(isinstance(name, str) for name in [*state["sources"], *state["revisions"]]):
        raise StateError("The state is damaged: a source's name is not text. Use an earlier checkpoint.")
    return state
