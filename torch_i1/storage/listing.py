"""From what the user calls a source to its shards."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from torch_i1.errors import ConfigError, SourceError
from torch_i1.storage.local import LocalTree
from torch_i1.storage.metadata import Findings, examine
from torch_i1.storage.selection import select
from torch_i1.storage.shard import Listing, Shard

__all__ = ["list_source"]

Location = str | os.PathLike[str]


def list_source(
    source: Location | Sequence[Location],
    *,
    split: str = "train",
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: Location | None = None,
    retry_for: float = 900.0,
) -> Listing:
    """List a folder, file, glob, range, URL or Hub id, or a list of these."""
    parts = _parts(source)
    shards: dict[str, Shard] = {}
    findings = Findings()
    tree = LocalTree(retry_for)
    for part in parts:
        selection = select(tree, os.path.abspath(os.path.expanduser(part)), split)
        found = tree.sniff([tree.shard(entry) for entry in selection.files])
        examine(tree, selection, found, findings)
        for shard in found:
            if shards.setdefault(tree.identity(shard), shard) is not shard:
                raise SourceError(f"The source names {shard.path} twice. Name it once.")
    for note in dict.fromkeys(findings.notes):
        warnings.warn(note, stacklevel=2)
    counts = tuple(findings.counts.get(shard) for shard in shards.values())
    trusted = None not in counts and not findings.doubted
    return Listing(
        shards=tuple(shards.values()),
        label=", ".join(parts),
        declared_counts=counts,
        num_records=sum(findings.counts.values()) if trusted else None,
        missing=tuple(findings.missing),
    )


def _parts(source: object) -> list[str]:
    parts = source if isinstance(source, list | tuple) else [source]
    for part in parts:
        if not isinstance(part, str | os.PathLike):
            raise ConfigError(f"A source is a path, a URL or a Hub id, not {type(part).__name__}.")
    return [os.fsdecode(part) for part in parts]
