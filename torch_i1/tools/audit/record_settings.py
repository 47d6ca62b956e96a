"""A flow's settings as the loader's own arguments, one set for each source."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from torch_i1.base.options import ReadOptions
from torch_i1.config.values import convert, typed
from torch_i1.engine.options import CaptionChoice, CaptionOptions
from torch_i1.errors import ConfigError
from torch_i1.sources.selection.rules import RULES, Rules
from torch_i1.sources.source import Source, parse_mixture
from torch_i1.sources.source_set import SourceSet
from torch_i1.tfrecord.schema import Schema


class PlannedSource(NamedTuple):
    label: str
    number: int
    list: Callable[[], SourceSet]
    weight: int | None
    """At the start of the run. None in a list of sources without weights."""
    is_used: bool
    """Whether it ever has a weight."""


def sources_of(name: str, settings: Mapping[str, Any], flags: Mapping[str, Any]) -> list[PlannedSource]:
    """A mixture's sources differ in their captions, so each is read by itself, and has totals of its own."""
    schema = convert("schema", settings.get("schema", {}))
    if not isinstance(schema, Schema):
        raise ConfigError(f"flows.{name}.schema must hold `key: value` lines, not {schema!r:.80}.")
    source = convert("source", settings["source"])
    parts, phases = parse_mixture(source)
    options = ReadOptions.pick(typed(ReadOptions, settings) | {"on_error": "skip"})
    rules = Rules.of(**{rule: convert(rule, settings.get(rule)) for rule in RULES})
    for key in flags.keys() & {"where", "exclude", "caption", "split"}:
        if count := sum(isinstance(part, Source) and getattr(part, key) is not None for part in parts):
            warnings.warn(f"--{key} does not apply to {count} of the sources, which have their own.", stacklevel=1)
    return [
        PlannedSource(
            f"{name}[{number}]" if isinstance(source, Mapping) or len(parts) > 1 else name,
            number,
            partial(SourceSet.list, part, options, schema, rules),
            phases[0].weights[number] if phases else None,
            not phases or any(phase.weights[number] for phase in phases),
        )
        for number, part in enumerate(parts)
    ]


def caption_options(settings: Mapping[str, Any]) -> tuple[CaptionChoice, float]:
    """The choice among a record's captions, and the dropout."""
    try:
        choice = convert("caption", settings.get("caption", "all"))
    except ConfigError as error:
        # An audit is often run away from the trainer's code.
        warnings.warn(f"{error}. So every caption counts as one that the run can draw.", stacklevel=1)
        choice = "all"
    given = {"caption": choice, "caption_dropout": settings.get("caption_dropout", 0)}
    options = CaptionOptions.pick(typed(CaptionOptions, given))
    return options.caption, options.caption_dropout
