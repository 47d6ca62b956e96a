"""A folder's records as its listing finds them, and the shards that they are bundled into.

Keys and states depend on the bundling, so it can never change. Each 8,192 records are a shard, whose name is
``pictures-`` and 16 hex digits of the SHA-256 of their names, joined by NULs. A record's offset is as if each record's
pictures, text files and tensors lay end to end, with one more byte after them.
"""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

from torch_i1.base.choices import Choices
from torch_i1.sources.containers.folders import Note
from torch_i1.sources.listing.tree import Entry, Tree
from torch_i1.storage.bundle import Bundle, Group
from torch_i1.storage.shard import Shard

# Keys and saved states depend on it, so it can never change. Several shards let ranks share a scan.
_SHARD_RECORDS = 8192


class ListedRecord(NamedTuple):
    """Files and what a table says of them, or with a ``problem`` a place that gives no record."""

    where: str
    name: str = ""
    pictures: Mapping[str, Entry] = {}
    texts: Mapping[str, Entry] = {}
    tensors: Mapping[str, Entry] = {}
    captions: list[str] | None = None
    fields: dict[str, Any] | None = None
    problem: str | None = None


def bundle_records(tree: Tree, label: str, records: Iterable[ListedRecord], choices: Choices) -> list[Shard]:
    """A shard is named after its records, so a folder that is moved or copied keeps its keys."""
    shards: list[Shard] = []
    groups = (_group(tree, record) for record in records)
    while part := list(islice(groups, _SHARD_RECORDS)):
        bundle, names = Bundle(part), "\0".join(group.note.name for group in part)
        name = f"pictures-{hashlib.sha256(names.encode(errors='backslashreplace')).hexdigest()[:16]}"
        path = f"{label} (from record {len(shards) * _SHARD_RECORDS:,})" if shards else label
        size, local = int(bundle.edges[-1]), tree.is_local
        shards.append(
            Shard(path, name, size, bundle.stamp, None, local, container="folder", choices=choices, bundle=bundle)
        )
    return shards


def _group(tree: Tree, record: ListedRecord) -> Group:
    entries, problem = [*record.pictures.values(), *record.texts.values(), *record.tensors.values()], record.problem
    if odd := next((entry for entry in entries if entry.size < 0), None):
        problem = f"{odd.name} is a broken link, a pipe or a device, not a file"
    if problem:
        return Group(record.where, (), Note(problem=problem))
    roles = list(record.pictures), list(record.texts), list(record.tensors)
    files = list(map(tree.member, entries))
    stamps = [entry.stamp for entry, file in zip(entries, files, strict=True) if not file.stamp]
    return Group(record.where, files, Note(record.name, *roles, record.captions, record.fields, stamps=stamps))
