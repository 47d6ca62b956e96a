"""Which files a path names: a file, a folder and its split, a glob or a range."""

import itertools
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from torch_i1.base.choices import Choices
from torch_i1.base.records import FOREIGN
from torch_i1.base.wording import some
from torch_i1.errors import SourceError
from torch_i1.sources.containers.held_out import usual_name
from torch_i1.sources.containers.names import is_parquet, is_tar
from torch_i1.sources.listing import raw
from torch_i1.sources.listing.file_set import FileSet
from torch_i1.sources.listing.folders.finding import relative
from torch_i1.sources.listing.patterns import as_written, expand_in, glob, has_wildcard
from torch_i1.sources.listing.splits import split_in
from torch_i1.sources.listing.tree import Entry, Tree
from torch_i1.tfrecord import tfds
from torch_i1.tfrecord.impostors import IMPOSTOR_BYTES, name_impostor

_SHARD_NAMES = "NAME-SPLIT.tfrecord-00000-of-00256, *.tfrecord, *.tfrecords, *.tfrec, *.tfrecord.gz, *.tar or *.parquet"
_SIDECAR = re.compile(
    r"(readme|licen[sc]e|_success|\w*sums).*"
    r"|.*\.(json|md|txt|csv|ya?ml|html|log|idx|index|tfindex|crc|md5|sha\d*|lock|tmp|part|incomplete|aria2)",
    re.IGNORECASE,
)
_MAX_DEPTH = 3  # TFDS nests as dataset/config/version.
_MAX_FOLDERS = 64  # A wrong path, such as a bucket's root, must fail soon.


def select(tree: Tree, path: str, split: str, choices: Choices) -> FileSet:
    """The shards that `path` names, sorted by name. There is at least one."""
    label = tree.describe(path)
    if entry := as_written(tree, path):
        named, matched, root = [entry], [], posixpath.dirname(path)
    else:
        paths = expand_in(tree, path)
        named = _stat_each(tree, [each for each in paths if not has_wildcard(each)], label, len(paths))
        matched = [entry for each in paths if has_wildcard(each) for entry in _glob(tree, each)]
        root = _fixed_folder(paths)
    files = [entry for entry in named if not entry.is_folder] + _without_sidecars(matched)
    folders = [entry for entry in named if entry.is_folder]
    if not files:
        folders += [entry for entry in matched if entry.is_folder]
    if not files and not folders:
        raise SourceError(f"{label} matches no shards, only {some(entry.name for entry in matched)}.")

    if entry and files and raw.names_pictures(tree, entry):
        file_set = raw.select_table(tree, entry, choices)
    elif not files:
        file_set = FileSet()
    else:
        chosen = raw.select_files(tree, files, root, label, split, choices)
        file_set = chosen or _of_split(files, split, root, label, picked=True)
    if file_set.bundles and (below := [entry.name for entry in matched if entry.is_folder and "**" not in path]):
        file_set.notes.append(f"{label}: left out the folders {some(below)}. Name their parent to read them too.")
    for part in _of_folders(tree, [folder.path for folder in folders], root, split, choices):
        file_set.extend(part)
    if not file_set.files and not file_set.bundles and not choices.packing:
        raise SourceError(" ".join([f"{label} gives no record.", *file_set.notes]))
    file_set.files.sort(key=lambda entry: (entry.name, entry.path))
    return file_set


def is_sidecar(name: str) -> bool:
    return _SIDECAR.fullmatch(name) is not None and not tfds.is_shard_name(name)


def _stat_each(tree: Tree, paths: list[str], label: str, total: int) -> list[Entry]:
    if paths and total == 1:
        raise SourceError(f"{label} does not exist. {tree.absent_hint}")
    entries = tree.stat_all(paths)
    if absent := [tree.describe(path) for path, entry in zip(paths, entries, strict=True) if entry is None]:
        raise SourceError(
            f"{label} names {total:,} files, of which {len(absent):,} do not exist: {some(absent, 3)}. "
            "Check the range, which includes both ends."
        )
    return [entry for entry in entries if entry]


def _glob(tree: Tree, pattern: str) -> list[Entry]:
    literal = as_written(tree, pattern)
    if entries := [literal] if literal else glob(tree, pattern):
        return entries
    raise SourceError(f"{tree.describe(pattern)} matches no files. Check the pattern.")


def _without_sidecars(entries: list[Entry]) -> list[Entry]:
    files = [entry for entry in entries if not entry.is_folder]
    shards = [entry for entry in files if tfds.is_shard_name(entry.name)]
    return shards or [entry for entry in files if not is_sidecar(entry.name)]


def _fixed_folder(paths: list[str]) -> str:
    """The deepest folder that all these patterns spell out."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    fixed = itertools.takewhile(lambda parts: len(set(parts)) == 1 and not has_wildcard(parts[0]), levels)
    return "/".join(parts[0] for parts in fixed)


def _of_split(files: list[Entry], split: str, root: str, label: str, *, picked: bool) -> FileSet:
    """The TFRecords of a split. ``picked`` says that the user named these files, and not just their folder."""
    splits = {found for entry in files if (found := tfds.split_of(entry.name))}
    if not splits:
        return _of_informal_split(files, split, root, label, picked=picked)
    # "train" is the default, so it does not overrule a user who has picked the files of one other split.
    if split == "train" and picked and len(splits) == 1:
        return FileSet(files)
    names = tfds.names_in_split((entry.name for entry in files), split)
    if not names:
        raise SourceError(f"{label} has no split {split!r}. Pass one of: {some(splits, 20)}.")
    return FileSet([entry for entry in files if entry.name in names])


def _of_informal_split(files: list[Entry], split: str, root: str, label: str, *, picked: bool) -> FileSet:
    """For names such as ``val.tfrecord``. Saved states need "train" to be all of them, so it can only be warned of."""
    splits = {entry: split_in(entry, root) for entry in files}
    held_out = [relative(entry.path, root) for entry, found in splits.items() if found not in (None, "train")]
    if split == "train":
        if not held_out or (picked and len(set(splits.values())) == 1):
            return FileSet(files)
        note = (
            f'{label}: {some(held_out)} look(s) held out, and is read as part of "train". '
            'Name only the training files, as with a glob, and read the others with split="test" and the like.'
        )
        return FileSet(files, notes=[note])
    if not held_out:
        raise SourceError(
            f"{label} has no split {split!r}: its shards are not named NAME-SPLIT.tfrecord-00000-of-00256. "
            "Leave split out, and pick the files with a glob."
        )
    return raw.select_shards(files, root, label, split, Choices(), picked=picked)


def _of_folders(tree: Tree, folders: list[str], root: str, split: str, choices: Choices) -> Iterator[FileSet]:
    """The folders that a pattern names may themselves be splits, as with ``data/*``."""
    splits = {folder: split_in(Entry(f"{folder}/", True), root) or "train" for folder in folders}
    wanted = usual_name(choices.split or split)
    is_divided = len(set(splits.values())) > 1 and wanted in splits.values()
    for folder, found in splits.items():
        if not is_divided or found == wanted == "train":
            yield _folder_shards(tree, folder, split, choices)
        elif found == wanted:
            try:
                yield _folder_shards(tree, folder, split, choices)
            except SourceError:  # Its files need not repeat the split's name.
                yield _folder_shards(tree, folder, "train", choices)
        elif split == "train":
            held, label = _folder_shards(tree, folder, split, choices), tree.describe(folder)
            if held.bundles or any(is_tar(entry.name) or is_parquet(entry.name) for entry in held.files):
                yield FileSet(notes=[f'{label} is left out, since it is the split "{found}".'])
            else:  # Saved states need these TFRecords.
                held.notes.append(f'{label} looks held out, and is read as part of "train". Name only the others.')
                yield held


def _folder_shards(tree: Tree, folder: str, split: str, choices: Choices) -> FileSet:
    children = cache(tree.children)
    if not (files := _nearest_shards(tree, folder, split, children)):
        if file_set := raw.select_folder(tree, folder, split, choices, children):
            return file_set
        raise SourceError(_describe_absence(tree, folder, children(folder)))
    root, folder = folder, posixpath.dirname(files[0].path)
    label = tree.describe(folder)
    chosen = _of_split(files, split, root, label, picked=False)
    chosen.whole_folders = {folder}
    unsplit = [entry.name for entry in files if tfds.split_of(entry.name) is None]
    if 0 < len(unsplit) < len(files):
        chosen.notes.append(f"{label}: left out {some(unsplit)}, whose names give no split. List them to read them.")
    if tars := [entry.name for entry in children(folder) if is_tar(entry.name)]:
        chosen.notes.append(f"{label}: its TFRecords are read, and {some(tars, 3)} left out. List them to read both.")
    return chosen


def _nearest_shards(tree: Tree, folder: str, split: str, list_children: Callable[[str], list[Entry]]) -> list[Entry]:
    """The folder's TFRecords, or else those of the one folder below it that has any, or that is named as the split."""
    label, found = tree.describe(folder), {}
    queue = [(folder, 0)]
    for path, depth in queue:
        children = [child for child in list_children(path) if not child.name.startswith(".")]
        if shards := [child for child in children if not child.is_folder and tfds.is_shard_name(child.name)]:
            found[path] = shards
        elif depth < _MAX_DEPTH:
            # TFDS builds a version in a folder named incomplete.* or *.incomplete*, and then renames it.
            below = [child for child in children if child.is_folder and "incomplete" not in child.name]
            queue += [(child.path, depth + 1) for child in sorted(below)]
        if len(queue) > _MAX_FOLDERS:
            break
    if len(found) > 1:
        splits = [split_in(Entry(f"{path}/", True), folder) for path in found]
        if None in splits or splits.count(usual_name(split)) != 1:
            names = some(map(tree.describe, found), 20)
            raise SourceError(f"{label} holds several datasets or versions: {names}. Pass one of them.")
        return list(found.values())[splits.index(usual_name(split))]
    if found and len(queue) > _MAX_FOLDERS:
        raise SourceError(f"{label} has no shards of its own, and many folders. Pass the one with the shards.")
    return found.popitem()[1] if found else []


def _describe_absence(tree: Tree, folder: str, children: list[Entry]) -> str:
    seen = [child for child in children if not child.name.startswith(".")]
    content = f"It holds {some(child.name for child in seen)}" if seen else "It is empty"
    if files := [child for child in seen if child.size > 0 and not child.is_folder and not is_sidecar(child.name)]:
        largest = max(files, key=lambda entry: entry.size)
        with suppress(SourceError):
            impostor = name_impostor(tree.head(tree.member(largest), min(largest.size, IMPOSTOR_BYTES)))
            content += f". Of {largest.name}: {impostor}" if impostor and FOREIGN in impostor else ""
    return (
        f"{tree.describe(folder)} has no shards. {content}. Shards are named {_SHARD_NAMES}; "
        "pick other names with a glob. A folder of pictures is a source too."
    )
