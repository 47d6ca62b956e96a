"""Choosing among tars, Parquet files and pictures, where a path names no TFRecords."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from torch_i1.base.choices import Choices
from torch_i1.base.wording import some
from torch_i1.sources.containers.names import is_parquet, is_picture, is_tar
from torch_i1.sources.containers.parquet_columns import picture_columns
from torch_i1.sources.containers.parquet_footer import read_footer
from torch_i1.sources.listing.file_set import FileSet
from torch_i1.sources.listing.folders.pictures import PictureFolder, is_table
from torch_i1.sources.listing.folders.tables import TABLE_SUFFIXES
from torch_i1.sources.listing.folders.walking import walk
from torch_i1.sources.listing.splits import Splitter
from torch_i1.sources.listing.tree import Entry, Tree
from torch_i1.tfrecord.tfds import is_shard_name

_TARS, _PARQUET, _PICTURES, _OTHERS = "tar(s)", "Parquet file(s)", "picture(s)", "other file(s)"


def sort_kinds(tree: Tree, entries: Sequence[Entry]) -> tuple[list[Entry], list[Entry], list[Entry]]:
    """The tars, the Parquet files and the pictures. Parquet without pictures only describes the other data."""
    tars, pictures = (
        [each for each in entries if is_tar(each.path)],
        [each for each in entries if is_picture(each.path)],
    )
    parquet = [entry for entry in entries if is_parquet(entry.path) and not is_table(entry)]
    if parquet and (tars or pictures) and not _has_pictures(tree, max(parquet, key=lambda entry: entry.size)):
        parquet = []
    return tars, parquet, pictures


def select_folder(
    tree: Tree, root: str, split: str, choices: Choices, children: Callable[[str], list[Entry]]
) -> FileSet | None:
    """The kind of data that has the most bytes in and below a folder. None if it has none."""
    entries, label = walk(tree, root, children), tree.describe(root)
    kinds = dict(zip((_TARS, _PARQUET, _PICTURES), sort_kinds(tree, entries), strict=True))
    if not any(kinds.values()) and not any(map(is_table, entries)):
        return None
    kind, notes = _choose_kind(kinds, label)
    if kind == _PICTURES:
        shards = {*kinds[_TARS], *kinds[_PARQUET]}
        others = [entry for entry in entries if entry not in shards] if shards else entries
        return PictureFolder(tree, root, choices, entries, notes).select_all(others, split)
    file_set = select_shards(kinds[kind], root, label, split, choices, picked=False)
    file_set.notes += notes
    file_set.whole_folders = {posixpath.dirname(entry.path) for entry in file_set.files}
    return file_set


def select_files(
    tree: Tree, entries: Sequence[Entry], root: str, label: str, split: str, choices: Choices
) -> FileSet | None:
    """Of files that were named or matched, the kind with the most bytes. None if that is no raw kind."""
    kinds = dict(zip((_TARS, _PARQUET, _PICTURES), sort_kinds(tree, entries), strict=True))
    tests = is_tar, is_parquet, is_picture, lambda name: name.lower().endswith(".caption")
    kinds[_OTHERS] = [entry for entry in entries if not any(test(entry.name) for test in tests)]
    kind, notes = _choose_kind(kinds, label)
    if kind == _OTHERS or not kinds[kind] or any(is_shard_name(entry.name) for entry in kinds[_OTHERS]):
        return None
    if kind != _PICTURES:
        file_set = select_shards(kinds[kind], root, label, split, choices, picked=True)
        file_set.notes += notes
        return file_set
    folders = {posixpath.dirname(entry.path) for entry in kinds[kind]} | {root}
    # The text files of one picture that was named are found sooner by asking than by listing its folder.
    folders = set() if label == tree.describe(entries[0].path) else folders
    listed = [entry for folder in sorted(folders) for entry in sorted(tree.children(folder)) if not entry.is_folder]
    return PictureFolder(tree, root, choices, listed, notes).select_some(kinds[kind], split)


def select_shards(
    entries: Sequence[Entry], root: str, label: str, split: str, choices: Choices, *, picked: bool
) -> FileSet:
    notes: list[str] = []
    splitter = Splitter.of(entries, root, label, split, choices, notes, picked=picked)
    return FileSet(list(filter(splitter.takes, entries)), notes=notes)


def names_pictures(tree: Tree, entry: Entry) -> bool:
    """Whether a file that was named as the source is a table of pictures."""
    if is_parquet(entry.name):
        return is_table(entry)
    return entry.name.lower().endswith(TABLE_SUFFIXES) and not tree.holds_tfrecords(entry)


def select_table(tree: Tree, table: Entry, choices: Choices) -> FileSet:
    root = posixpath.dirname(table.path)
    # Over the network, asking for each file would take longer than listing them all.
    return PictureFolder(tree, root, choices, [] if tree.is_local else walk(tree, root)).select_table(table)


def _choose_kind(kinds: dict[str, list[Entry]], label: str) -> tuple[str, list[str]]:
    if not any(kinds.values()):
        return _PICTURES, []
    kind = max(kinds, key=lambda name: (bool(kinds[name]), sum(entry.size for entry in kinds[name])))
    return kind, [
        f"{label}: its {kind} are read, and {len(entries):,} {name} are left out "
        f"({some((entry.name for entry in entries), 3)}). To read both, name each in a list."
        for name, entries in kinds.items()
        if entries and name != kind and kind != _OTHERS
    ]


def _has_pictures(tree: Tree, entry: Entry) -> bool:
    with suppress(ValueError):
        shard = tree.member(entry)
        return bool(picture_columns(read_footer(shard, partial(tree.read, shard)).schema))
    return True  # Its scanner says what is wrong with it.
