"""From what the user calls a source to its shards."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from torch_i1.base.choices import Choices
from torch_i1.base.garbage import collection_paused
from torch_i1.base.options import PathOrUrl, ReadOptions
from torch_i1.errors import SourceError
from torch_i1.order.split import Split
from torch_i1.sources.listing.content import content_of
from torch_i1.sources.listing.file_set import FileSet
from torch_i1.sources.listing.files import select
from torch_i1.sources.listing.locations import HubLocation, Location, parse_source
from torch_i1.sources.listing.metadata import Findings, examine
from torch_i1.sources.listing.tree import Entry, Tree, map_in_threads
from torch_i1.sources.listing.trees import Trees
from torch_i1.storage.shard import Listing, Shard

_LABELS_SHOWN = 3


def list_source(
    source: PathOrUrl | Sequence[PathOrUrl], *, choices: Choices | None = None, **arguments: Any
) -> Listing:
    """List a folder, file, glob, range, URL or Hub id, or a list of these.

    A list's parts keep their order, and each part's shards are sorted by name. There is at least one shard,
    and none comes twice. No thread, connection or file of ours is left open.

    ``arguments`` are the fields of ``ReadOptions``. A split's slice picks records, not shards, so it plays no part.
    ``choices`` are for the raw containers.
    """
    locations, options = parse_source(source), ReadOptions(**arguments)
    split, choices = Split.parse(options.split).name, choices or Choices()
    with collection_paused(), closing(Trees(options)) as trees:
        parts = map_in_threads(lambda location: _select(trees, location, split, choices), locations)
        shards, findings = _examine(parts, choices)
        content = content_of(shards)
    for note in dict.fromkeys(findings.notes):
        warnings.warn(note, stacklevel=2)
    counts = tuple(findings.counts.get(shard) for shard in shards)
    label = ", ".join(location.label for location in locations[:_LABELS_SHOWN])
    return Listing(
        shards=tuple(shards),
        label=label + (f" and {len(locations) - _LABELS_SHOWN:,} more" if locations[_LABELS_SHOWN:] else ""),
        revision=",".join(dict.fromkeys(tree.revision for tree, _ in parts if tree.revision)),
        declared_counts=counts,
        num_records=sum(filter(None, counts)) if findings.confirmed.issuperset(shards) else None,
        missing=tuple(findings.missing),
        content=content,
    )


def _select(trees: Trees, location: Location, split: str, choices: Choices) -> tuple[Tree, FileSet]:
    try:
        tree, path = trees.open(location)
    except SourceError as error:
        if not (isinstance(location, HubLocation) and location.guessed):
            raise
        raise SourceError(
            f"{location.label} is not a local path (there is no {os.path.abspath(location.label)}), "
            f"and it cannot be read as a Hub id either. {error}"
        ) from None
    return tree, select(tree, path, split, choices)


def _examine(parts: list[tuple[Tree, FileSet]], choices: Choices) -> tuple[dict[Shard, Tree], Findings]:
    """The shards in order. Each tree's files are looked at together, however many parts of the source named them."""
    order: dict[str, tuple[Tree, Entry | Shard]] = {}
    merged: dict[Tree, FileSet] = defaultdict(FileSet)
    for tree, file_set in parts:
        merged[tree].extend(file_set)
        named: list[Entry | Shard] = [*file_set.files, *file_set.bundles]
        for entry in named:
            shard = entry if isinstance(entry, Shard) else tree.shard(entry)
            if (identity := f"{shard.path}\0{shard.name}" if shard.bundle else tree.identity(shard)) in order:
                raise SourceError(f"The source names {shard.path} twice. Name each file once.")
            order[identity] = tree, entry
    findings = Findings()

    def look(tree: Tree) -> dict[Entry, Shard]:
        files = merged[tree].files
        sniffed = tree.sniff([tree.shard(entry) for entry in files])
        return {
            entry: replace(shard, choices=choices) if shard.is_raw else shard
            for entry, shard in zip(files, sniffed, strict=True)
        }

    shards = dict(zip(merged, map_in_threads(look, list(merged)), strict=True))
    for tree, file_set in merged.items():
        examine(tree, file_set, shards[tree], findings)
    return {
        entry if isinstance(entry, Shard) else shards[tree][entry]: tree for tree, entry in order.values()
    }, findings
