"""A source with the loader's settings for it, for code that does not need the loader itself."""

import itertools
import json
import posixpath
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import asdict
from typing import Any

from torch_i1.base import checks
from torch_i1.base.choices import Choices
from torch_i1.base.options import ReadOptions
from torch_i1.errors import ConfigError, SourceError
from torch_i1.image.header import DEFAULT_MAX_PIXELS
from torch_i1.order.split import Split
from torch_i1.sources.containers.payloads import choices_for
from torch_i1.sources.listing import list_source
from torch_i1.sources.listing.files import select
from torch_i1.sources.listing.locations import parse_source
from torch_i1.sources.listing.trees import Trees
from torch_i1.sources.selection import RuleFiles, Rules, Selection
from torch_i1.sources.selection.rules import RULES
from torch_i1.sources.source import Source, parse_mixture
from torch_i1.sources.source_set import ListedSource
from torch_i1.storage import Listing, RangeReader
from torch_i1.storage.cache import cache_folder
from torch_i1.tfrecord.schema import Schema

_CHOSEN_ROLES = ("image", "extra_images", "masks", "caption")


class CommandSource:
    """The data that a command was pointed at, and how to reach them. Nothing is listed until it is asked for.

    ``settings`` are ``I1Dataset``'s and ``I1Loader``'s arguments, as a configuration file gives them. Those that
    concern reading are checked here, so that a wrong one fails before any work is done.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = {key: value for key, value in settings.items() if value is not None or key == "size"}
        get = self.settings.get
        self.parts, self.phases = parse_mixture(self.settings.get("source", ""))
        """Each source, as a ``Source`` or as it was given, and their weights. A list of ``Source`` objects has none."""
        self.options = ReadOptions.pick(self.settings)
        self.split = Split.parse(self.options.split)
        self.cache_dir = cache_folder(self.options.cache_dir)
        self.max_record_bytes = self.options.max_record_bytes
        self.max_pixels = checks.integer("max_pixels", get("max_pixels", DEFAULT_MAX_PIXELS), least=1)

    def list(self, part: Any) -> Listing:
        alone = self.only(part)
        given = alone.settings.get("schema")
        roles = {role: given[role] for role in _CHOSEN_ROLES if role in given} if isinstance(given, Mapping) else {}
        return list_source(alone.settings["source"], choices=choices_for(Schema(**roles)), **vars(alone.options))

    def only(self, part: Any) -> "CommandSource":
        """One of ``parts`` by itself, with any settings of its own in the place of the shared ones."""
        if not isinstance(part, Source):
            return CommandSource(self.settings | {"source": part})
        own = {name: value for name, value in vars(part).items() if value is not None}
        schema = {"schema": asdict(part.schema)} if part.schema else {}
        return CommandSource(self.settings | {"source": own.pop("path")} | own | schema)

    def selecting(self, listing: Listing, schema: Schema, files: RuleFiles | None = None) -> ListedSource:
        """A lone source's listing, with its ``where``, ``exclude`` and ``join``. Sources may share ``files``."""
        rules = Rules.of(**{rule: self.settings.get(rule) for rule in RULES})
        selection = Selection(listing, schema, rules, self.options, files)
        return ListedSource(listing, self.options, self.split, schema, rules, selection)

    def shares(self, number: int) -> dict[int, float]:
        """A source's share of the mixture from each number of samples on. Empty if there is no mixture."""
        phases = self.phases if len(self.parts) > 1 else None
        shares = [(phase.start, phase.weights[number] / sum(phase.weights)) for phase in phases or ()]
        return dict(next(same) for _, same in itertools.groupby(shares, lambda each: each[1]))

    def open_reader(self) -> RangeReader:
        return RangeReader.of(self.options)

    def refuse_slice(self) -> None:
        """For commands that copy records: all of them, where some were asked for, would be a silent mistake."""
        if self.split.slice_text:
            raise ConfigError(
                f"This command copies whole shards, so it cannot take the slice {self.split.slice_text}. "
                f"Pass --split {self.split.name}, and pick shards with a glob."
            )

    def sidecar(self, name: str) -> dict[str, Any]:
        """The JSON file of this name beside the shards. Empty if it is unusable, or they are in several folders."""
        locations = [location for part in self.parts for location in parse_source(part)]
        with closing(Trees(self.options)) as trees, suppress(SourceError, ValueError, RecursionError):
            ((tree, folder),) = {
                (tree, posixpath.dirname(entry.path))
                for tree, path in map(trees.open, locations)
                for entry in select(tree, path, self.split.name, Choices()).files
            }
            content = json.loads(tree.read_sidecar(posixpath.join(folder, name)) or b"{}")
            return content if isinstance(content, dict) else {}
        return {}
