"""Comparing the files that are there with those that their names and TFDS's metadata promise."""

import posixpath
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from torch_i1.base.wording import some
from torch_i1.errors import SourceError
from torch_i1.sources.listing.file_set import FileSet
from torch_i1.sources.listing.tree import Entry, Tree
from torch_i1.storage.shard import AccessError, Shard
from torch_i1.tfrecord import tfds


@dataclass
class Findings:
    """What the comparison shows. A mismatch becomes one of the ``notes``, which are warnings, and never an error."""

    counts: dict[Shard, int] = field(default_factory=dict)
    """Each shard's number of records, as the metadata declares it."""
    confirmed: set[Shard] = field(default_factory=set)
    """Shards of a complete set whose sizes fit the metadata, so that their counts can be given as facts."""
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def examine(tree: Tree, file_set: FileSet, shards: dict[Entry, Shard], findings: Findings) -> None:
    """Add what each folder's names and metadata say about these shards."""
    folders: dict[str, dict[str, Shard]] = defaultdict(dict)
    for entry, shard in shards.items():
        folders[posixpath.dirname(entry.path)][shard.name] = shard
    findings.notes += file_set.notes
    for folder, by_name in folders.items():
        label = tree.describe(folder)
        if folder in file_set.whole_folders:
            _check_names(list(by_name), label, findings)
        splits = _read_metadata(tree, folder, findings.notes) if any(map(tfds.split_of, by_name)) else {}
        for split, info in splits.items():
            # A name such as x-extra-train ends like this split, but is another's if the metadata lists that one too.
            others = splits.keys() - {split}
            names = {name for name in tfds.names_in_split(by_name, split) if tfds.split_of(name) not in others}
            for series in tfds.series_of(sorted(names)).values():
                _compare(info, [by_name[name] for name in series], label, findings)
                if info.named_total and folder in file_set.whole_folders:
                    _check_appended(info, series, label, findings)


def _check_names(names: list[str], label: str, findings: Findings) -> None:
    if absent := tfds.absent_names(names):
        findings.missing += absent
        findings.notes.append(
            f"{label} lacks {len(absent):,} of {len(absent) + len(names):,} shards ({some(absent, 3)}), "
            "as after a partial download. Only those that are there will be read."
        )
    series = tfds.series_of(names)
    for before, count in Counter(before for before, _ in series).items():
        if count > 1:
            sets = some(f"{before}*{after}" for start, after in series if start == before)
            findings.notes.append(
                f"{label} holds several sets of shards ({sets}), so records may come twice. "
                "Remove the stale set, or pick one with a glob."
            )


def _check_appended(info: tfds.SplitInfo, names: list[str], label: str, findings: Findings) -> None:
    """No name promises an appended shard, so only the metadata shows that one is missing."""
    ((before, after),) = tfds.series_of(names)
    appended = {f"{before}{number:05d}{after}" for number in range(info.named_total or 0, len(info.shard_lengths))}
    if absent := sorted(appended.difference(names)):
        findings.missing += absent
        findings.notes.append(
            f"{label} lacks {len(absent):,} of its appended shards ({some(absent, 3)}), as after a partial download. "
            "Only those that are there will be read."
        )


def _read_metadata(tree: Tree, folder: str, notes: list[str]) -> dict[str, tfds.SplitInfo]:
    path = posixpath.join(folder, tfds.METADATA_NAME)
    try:
        content = tree.read_sidecar(path)
        return {} if content is None else tfds.parse_metadata(content)
    except AccessError:  # A signed URL opens one file only, and S3 hides an absent file from those who cannot list.
        pass
    except SourceError as error:
        notes.append(f"{tfds.METADATA_NAME} is ignored, because it cannot be read. {error}")
    except ValueError as error:
        notes.append(f"{tree.describe(path)} is ignored, because it cannot be understood: {error}.")
    return {}


def _compare(info: tfds.SplitInfo, shards: list[Shard], label: str, findings: Findings) -> None:
    numbers = {shard: number for shard in shards if (number := tfds.number_of(shard.name))}
    total, declared = numbers[shards[0]][1], len(info.shard_lengths)
    if total != (info.named_total or declared) or any(index >= declared for index, _ in numbers.values()):
        findings.notes.append(
            f"{label}: {tfds.METADATA_NAME} describes {declared:,} shards, which does not fit the name "
            f"{shards[-1].name}. It is ignored, and the shards that are there will be read."
        )
        return
    counts = {shard: info.shard_lengths[index] for shard, (index, _) in numbers.items()}
    findings.counts.update(counts)
    plain = [shard for shard in shards if shard.compression is None]
    if any((shard.size == 0) != (counts[shard] == 0) for shard in plain) or (
        len(plain) == declared and not info.fits(sum(shard.size for shard in plain))
    ):
        findings.notes.append(
            f"{label}: the shards' sizes do not fit {tfds.METADATA_NAME}, as after a partial download. "
            "Its counts are ignored, and the shards will be read as they are."
        )
    elif len(shards) == declared:
        findings.confirmed.update(shards)
