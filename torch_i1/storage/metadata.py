"""Holding the files that are there against those that names and TFDS's metadata promise."""

import posixpath
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from torch_i1.storage.selection import Selection, some
from torch_i1.storage.shard import Shard
from torch_i1.storage.tree import Tree
from torch_i1.tfrecord import tfds

_MAX_METADATA_BYTES = 64 << 20


@dataclass
class Findings:
    counts: dict[Shard, int] = field(default_factory=dict)
    """What metadata declares."""
    doubted: set[Shard] = field(default_factory=set)
    """Shards whose declared count must not be passed off as a fact."""
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def examine(tree: Tree, selection: Selection, shards: list[Shard], findings: Findings) -> None:
    """Add what each folder's names and metadata say about `shards`, which are the selection's files."""
    folders: dict[str, dict[str, Shard]] = defaultdict(dict)
    for entry, shard in zip(selection.files, shards, strict=True):
        folders[posixpath.dirname(entry.path)][shard.name] = shard
    findings.notes += selection.notes
    for folder, by_name in folders.items():
        label, series = tree.describe(folder), tfds.series_of(by_name)
        absent = tfds.absent_names(by_name) if selection.whole else []
        findings.missing += absent
        if absent:
            findings.doubted.update(by_name.values())
            findings.notes.append(
                f"{label} lacks {len(absent):,} of {len(absent) + len(by_name):,} shards ({some(absent, 3)}), "
                "as after a partial download. Only those that are there will be read."
            )
        for before, count in Counter(before for before, _ in series).items():
            if count > 1:
                sets = some(f"{before}*{after}" for start, after in series if start == before)
                findings.notes.append(
                    f"{label} holds several sets of shards ({sets}), so records may come twice. "
                    "Remove the stale set, or pick one with a glob."
                )
        if not any(map(tfds.split_of, by_name)):
            continue
        splits = _read_metadata(tree, folder, findings.notes)
        for names in series.values():
            for split, info in splits.items():
                if split == tfds.split_of(names[0]) or (
                    tfds.split_of(names[0]) not in splits and tfds.names_in_split(names[:1], split)
                ):
                    _compare(info, [by_name[name] for name in names], label, findings)
                    if len(series) > len(splits):  # The metadata can describe only one series a split.
                        findings.doubted.update(by_name.values())


def _read_metadata(tree: Tree, folder: str, notes: list[str]) -> dict[str, tfds.SplitInfo]:
    entry = tree.stat(posixpath.join(folder, tfds.METADATA_NAME))
    if entry is None or entry.is_folder:
        return {}
    try:
        return tfds.parse_metadata(tree.head(tree.shard(entry), min(entry.size, _MAX_METADATA_BYTES)))
    except ValueError as error:
        notes.append(f"{tree.describe(entry.path)} is ignored, because it cannot be understood: {error}.")
        return {}


def _compare(info: tfds.SplitInfo, shards: list[Shard], label: str, findings: Findings) -> None:
    numbers = {shard: number for shard in shards if (number := tfds.number_of(shard.name))}
    total, declared = numbers[shards[0]][1], len(info.shard_lengths)
    if total != declared or any(index >= total for index, _ in numbers.values()):
        findings.notes.append(
            f"{label}: {tfds.METADATA_NAME} describes {declared:,} shards, which does not fit the name "
            f"{shards[-1].name}. It is ignored, and the shards that are there will be read."
        )
        return
    counts = {shard: info.shard_lengths[index] for shard, (index, _) in numbers.items()}
    findings.counts.update(counts)
    plain = [shard for shard in shards if shard.compression is None]
    size = sum(shard.size for shard in plain)
    if any((shard.size == 0) != (counts[shard] == 0) for shard in plain) or (
        len(plain) == total and not info.fits(size)
    ):
        findings.doubted.update(shards)
        findings.notes.append(
            f"{label}: the shards' sizes do not fit {tfds.METADATA_NAME}, as after a partial download. "
            "Its counts are ignored, and the shards will be read as they are."
        )
