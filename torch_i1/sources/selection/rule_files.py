"""The files that rules name, pinned to one version, and what has been made from them."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch_i1.base.options import PathOrUrl, ReadOptions
from torch_i1.base.wording import some
from torch_i1.errors import ConfigError, SourceError
from torch_i1.sources.listing.locations import parse_source
from torch_i1.sources.listing.patterns import as_written, expand_in, glob, has_wildcard
from torch_i1.sources.listing.tree import Entry, Tree
from torch_i1.sources.listing.trees import Trees
from torch_i1.sources.selection.cache import Draft, Result, cached, digest_of
from torch_i1.storage import RangeReader, Shard
from torch_i1.storage.cache import cache_folder
from torch_i1.storage.range_file import RangeFile

_COPY_BYTES = 16 * 2**20
_MAX_FOLDERS = 1000  # A wrong path, such as a bucket's root, must fail soon.


class Pinned(NamedTuple):
    files: tuple[Shard, ...]
    version: str
    """Changes when any of the files does."""


class RuleFiles:
    """Lists each path once, at its first use, and keeps to that version of its files, also in a copy or a fork.

    Give one to all the ``Selection``s of a dataset, so that they see one version and share what is mapped.
    Threads may race here without a lock: all use whichever value was stored first.
    """

    def __init__(self, options: ReadOptions) -> None:
        self.options, self.cache_dir = options, cache_folder(options.cache_dir)
        self._pinned: dict[PathOrUrl, Pinned] = {}
        self._results: dict[tuple[str, str], Result] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_results": {}}

    def pin(self, path: PathOrUrl, *families: tuple[str, ...]) -> Pinned:
        """The files at a path. Of those in a folder, it takes the first family of suffixes that any of them has."""
        if path not in self._pinned:
            (location,) = parse_source(path)
            with closing(Trees(self.options)) as trees:
                tree, place = trees.open(location)
                files = tuple(map(tree.shard, _find(tree, place, families)))
            version = digest_of([(file.path, file.size, file.stamp or self._content_digest(file)) for file in files])
            self._pinned.setdefault(path, Pinned(files, version))
        return self._pinned[path]

    def cached(self, kind: str, key: object, make: Callable[[Draft], dict[str, Any]]) -> Result:
        name = kind, digest_of(key)
        return self._results.get(name) or self._results.setdefault(name, cached(self.cache_dir, kind, key, make))

    def forget_results(self) -> None:
        self._results = {}

    def open_reader(self) -> RangeReader:
        return RangeReader.of(self.options)

    @contextmanager
    def on_disk(self, file: Shard, scratch: Path) -> Iterator[str]:
        """A local path to the pinned version of a file. The errors of whatever reads it name the original."""
        if file.local:
            _check_unchanged(file)
            yield file.path
            _check_unchanged(file)
            return
        copy = scratch / f"download{os.path.splitext(file.name)[1][:16]}"
        with copy.open("wb") as target:
            target.writelines(self._blocks(file))
        try:
            yield str(copy)
        except ConfigError as error:
            raise ConfigError(str(error).replace(str(copy), file.path)) from None

    def _content_digest(self, file: Shard) -> str:
        """For a server that tells no version. An edit that keeps the size must not go unnoticed."""
        digest = hashlib.sha256()
        for block in self._blocks(file):
            digest.update(block)
        return digest.hexdigest()

    def _blocks(self, file: Shard) -> Iterator[bytes]:
        with self.open_reader() as reader:
            for start in range(0, file.size, _COPY_BYTES):
                yield reader.read(file, start, min(start + _COPY_BYTES, file.size))


def open_file(reader: RangeReader, file: Shard) -> RangeFile:
    """The pinned version of a file of any storage."""
    if file.local:
        _check_unchanged(file)
    return RangeFile(partial(reader.read, file), file.size)


def _check_unchanged(file: Shard) -> None:
    status = os.stat(file.path) if os.path.exists(file.path) else None
    if status is None or (status.st_size, str(status.st_mtime_ns)) != (file.size, file.stamp):
        raise SourceError(
            f"{file.path} has changed since this dataset first used it. "
            "Let whatever writes it finish, and make the dataset again."
        )


def _find(tree: Tree, path: str, families: tuple[tuple[str, ...], ...]) -> list[Entry]:
    label = tree.describe(path)
    found = [entry] if (entry := as_written(tree, path)) else []
    for each in () if found else expand_in(tree, path):
        if has_wildcard(each):
            matched = glob(tree, each)
            if not matched:
                raise SourceError(f"{tree.describe(each)} matches no files. Check the pattern.")
            # A pattern such as `captions/*` also matches a README, or Spark's `_SUCCESS`.
            found += _of_first_family(matched, families) or matched
        elif each != path and (entry := tree.stat(each)):
            found.append(entry)
        else:
            raise SourceError(f"{tree.describe(each)} does not exist. Check the path.")
    files = [entry for entry in found if not entry.is_folder]
    if not files:
        below = _below(tree, found, label)
        if not (files := _of_first_family(below, families)):
            content = f"It holds {some(entry.name for entry in below)}" if below else "It is empty"
            suffixes = ", ".join(f"*{suffix}" for family in families for suffix in family)
            raise SourceError(f"{label} has no files named {suffixes}. {content}. Name the file itself.")
    return sorted(set(files))


def _of_first_family(entries: list[Entry], families: tuple[tuple[str, ...], ...]) -> list[Entry]:
    files = [entry for entry in entries if not entry.is_folder]
    chosen = ([entry for entry in files if entry.name.lower().endswith(family)] for family in families)
    return next(filter(None, chosen), [])


def _below(tree: Tree, folders: list[Entry], label: str) -> list[Entry]:
    files, queue = [], list(folders)
    for folder in queue:
        if len(queue) > _MAX_FOLDERS:
            raise SourceError(f"{label} holds over {_MAX_FOLDERS:,} folders. Name the files with a glob.")
        # Spark and Delta Lake keep their own records in folders that start with an underscore.
        children = [child for child in tree.children(folder.path) if not child.name.startswith(".")]
        queue += [child for child in children if child.is_folder and not child.name.startswith("_")]
        files += [child for child in children if not child.is_folder]
    return files
