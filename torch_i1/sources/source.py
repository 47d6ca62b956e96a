"""``Source``, and what else may be given as a dataset's source."""

import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from torch_i1.base import checks
from torch_i1.base.options import PathOrUrl
from torch_i1.errors import ConfigError
from torch_i1.order.schedule import MOST_PHASES, Phase, phases_of
from torch_i1.order.split import Split
from torch_i1.sources.selection.rules import RULES, ExcludeArgument, JoinArgument, Rules
from torch_i1.tfrecord.schema import Schema

Weight: TypeAlias = float | Mapping[int, float]


@dataclass(frozen=True)
class Source:
    """A source with settings of its own, as a dataset's source or as a mixture's key.

    Each option is as in ``I1Dataset``, and takes the place of the dataset's. What is left as None comes from the
    dataset. ``where="true"``, ``exclude=()`` and ``join=()`` spare a source the dataset's rules.
    """

    path: PathOrUrl | Sequence[PathOrUrl] = field(repr=False)  # A URL may be signed.
    _: KW_ONLY
    split: str | None = None
    schema: Schema | None = None
    caption: str | Callable[..., str] | None = None
    where: str | None = None
    exclude: ExcludeArgument = field(default=None, repr=False)
    join: JoinArgument = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            paths = checks.instance("A Source's path", self.path, list | tuple, "a path or URL, or a list of them")
            object.__setattr__(self, "path", tuple(paths))
        if self.split is not None:
            Split.parse(self.split)
        check_schema(self.schema)
        rules = Rules.of(self.where, self.exclude, self.join)
        for name in ("exclude", "join"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, getattr(rules, name) or ())

    def rules_over(self, shared: Rules) -> Rules:
        own = {name: value for name in RULES if (value := getattr(self, name)) is not None}
        return Rules.of(**vars(shared) | own) if own else shared


SourceArgument: TypeAlias = PathOrUrl | Source | Sequence[PathOrUrl | Source] | Mapping[Any, Weight]


def check_schema(schema: Schema | None) -> Schema:
    return checks.instance("schema", schema, Schema | None, "a torch_i1.Schema") or Schema()


def parse_mixture(source: SourceArgument) -> tuple[list[Any], tuple[Phase, ...] | None]:
    """Each source, as a ``Source`` or as it was given, and their weights. A list with ``Source`` objects has none."""
    if isinstance(source, list | tuple) and any(isinstance(each, Source) for each in source):
        return list(source), None
    if not isinstance(source, Mapping):
        return [source], (Phase(0, (1,)),)
    if not source:
        raise ConfigError("The mixture is empty. Give it as {source: weight}.")
    schedules = [_check_weight(place, weight) for place, weight in enumerate(source.values())]
    if len(set[int]().union(*schedules)) > MOST_PHASES:
        raise ConfigError(f"The mixture's weights change more than {MOST_PHASES:,} times. Use fewer, larger steps.")
    for phase in (phases := phases_of(schedules)):
        if not any(phase.weights):
            since = f" from {phase.start:,} samples on" if phase.start else ""
            raise ConfigError(f"All of the mixture's weights are 0{since}. Give some source a weight above 0.")
    return list(source), phases


def _check_weight(place: int, weight: Weight) -> dict[int, float]:
    name, schedule = f"The weight of the mixture's source {place}", dict[int, float]()
    for start, value in weight.items() if isinstance(weight, Mapping) else [(0, weight)]:
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= value < math.inf:
            raise checks.wrong(name, "a number of at least 0, or a schedule {samples consumed: weight}", weight)
        # 5e7 is how people write a number of samples.
        whole = int(start) if isinstance(start, float) and start.is_integer() else start
        schedule[checks.integer(f"In the schedule of the mixture's source {place}, a key", whole)] = float(value)
    if 0 not in schedule:
        raise ConfigError(f"{name} is a schedule that does not begin at 0 samples. Add {{0: weight}}, which may be 0.")
    return schedule
