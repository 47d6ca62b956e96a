"""From what the user names as ``pack``'s input to its items."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import groupby

from torch_i1.base.choices import Choices
from torch_i1.base.garbage import collection_paused
from torch_i1.base.wording import some
from torch_i1.errors import ConfigError, SourceError
from torch_i1.sources.containers.folders import FolderScanner
from torch_i1.sources.containers.items import Item, Problem
from torch_i1.sources.containers.names import is_picture
from torch_i1.sources.listing import list_source
from torch_i1.sources.listing.file_set import FileSet
from torch_i1.sources.listing.folders.pictures import PictureFolder, is_table
from torch_i1.sources.listing.folders.walking import walk
from torch_i1.sources.listing.local_tree import LocalTree
from torch_i1.sources.listing.raw import names_pictures, select_files, select_shards, select_table, sort_kinds
from torch_i1.sources.listing.tree import Entry
from torch_i1.sources.scanner import raw_scanner_for
from torch_i1.sources.selection.table import Table
from torch_i1.storage import Listing, Shard
from torch_i1.storage.bundle import Bundle
from torch_i1.tfrecord.tfds import is_shard_name
from torch_i1.tools.packing.joining import JoinedTable
from torch_i1.tools.packing.pieces import Partition
from torch_i1.tools.packing.stored import read_stored, refuse_to_replace, stored_schema
from torch_i1.tools.source import CommandSource

_PICTURES_IN_A_PARTITION = 256


class Inputs:
    """The partitions of all of ``pack``'s inputs, in an order that no filesystem changes.

    Every input is listed and checked at the start, so that a mistake in the last does not wait for the first to be
    packed. Pictures, tars and shards are read only as their entries are taken.

    It lists and scans as the loader does, but takes all kinds of data that a local folder has, and not just one.
    A folder's partitions have a few hundred pictures, or with ``partition_bytes`` files of about that size in all.
    """

    def __init__(
        self,
        names: Sequence[str],
        source: CommandSource,
        choices: Choices,
        output: str,
        join: Table | None = None,
        *,
        partition_bytes: int | None = None,
    ) -> None:
        self.partitions: list[Partition] = []
        self._source, self._choices, self._output = source, choices, output
        self._partition_bytes = partition_bytes
        self._tree = LocalTree(source.options.retry_for)
        with collection_paused():
            for name in names:
                self._add(name)
        if join:
            joined = JoinedTable(join, source.options)
            self.partitions = list(map(joined.join, self.partitions))

    def _add(self, name: str) -> None:
        path = name if os.path.lexists(name) else os.path.expanduser(name)
        file = self._tree.stat(path) if os.path.isfile(path) else None
        if os.path.isdir(path):
            self._add_folder(path)
        elif file and is_picture(path):
            self._add_selected(select_files(self._tree, [file], os.path.dirname(path), path, "train", self._choices))
        elif file and names_pictures(self._tree, file):
            self._add_selected(select_table(self._tree, file, self._choices))
        elif path.lower().endswith((".zip", ".7z", ".rar")) and "::" not in path:
            raise ConfigError(f"{name} is an archive that pack does not read. Unpack it, and pass its folder.")
        else:
            self._add_listed(name)

    def _add_folder(self, root: str) -> None:
        unreadable: list[Problem] = []

        def note(folder: str, error: SourceError) -> None:
            reason = str(error).removeprefix(f"{folder}: ").partition(".")[0]
            unreadable.append(Problem(folder, f"the folder cannot be read: {reason}"))

        entries = walk(self._tree, root, on_error=note)
        (tars, parquet, pictures), tables = sort_kinds(self._tree, entries), any(map(is_table, entries))
        shards = [entry.path for entry in entries if is_shard_name(entry.name)]
        is_output = os.path.realpath(root) == os.path.realpath(self._output)
        # A dataset's folder may hold a picture for its README.
        on_top = any(os.path.dirname(os.path.relpath(path, root)) == "" for path in shards)
        if shards and not (tables or tars) and (not pictures or (on_top and not is_output)):
            self._add_listed(root)
            return
        if not (pictures or tars or parquet or tables or unreadable):
            names = some(os.path.relpath(entry.path, root) for entry in entries)
            content = f"It holds {names}" if entries else "It is empty"
            raise SourceError(f"{root} has no pictures, metadata.csv, metadata.jsonl, tars or Parquet. {content}.")
        files = {*tars, *parquet}
        others = [entry for entry in entries if entry not in files]
        self._add_selected(PictureFolder(self._tree, root, self._choices, entries).select_all(others, "train"))
        self._add_problems(unreadable)
        if files:
            self._add_files([entry for entry in entries if entry in files], root)

    def _add_files(self, entries: Sequence[Entry], root: str) -> None:
        self._add_selected(chosen := select_shards(entries, root, root, "train", self._choices, picked=False))
        self._add_listed([os.path.abspath(entry.path) for entry in chosen.files])

    def _add_selected(self, file_set: FileSet | None) -> None:
        assert file_set is not None
        for note in file_set.notes:
            warnings.warn(note, stacklevel=1)
        self._add_raw(file_set.bundles)

    def _add_listed(self, name: str | list[str]) -> None:
        listing = list_source(name, choices=self._choices, **vars(self._source.options))
        if not any(shard.is_raw for shard in listing.shards):
            self._add_stored(listing)
            return
        for is_raw, shards in groupby(listing.shards, lambda shard: shard.is_raw):
            if is_raw:
                self._add_raw(list(shards))
            else:
                self._add_stored(Listing(tuple(shards), listing.label))

    def _add_stored(self, listing: Listing) -> None:
        refuse_to_replace(listing, self._output)
        schema = cache(partial(stored_schema, self._source, listing))
        counts = listing.declared_counts if listing.num_records is not None else [None] * len(listing.shards)

        def read(shard: Shard) -> Iterator[Item | Problem]:
            return read_stored(self._source, Listing((shard,), listing.label), lambda _: None, schema=schema())

        for shard, count in zip(listing.shards, counts, strict=True):
            self._add_partition(shard, partial(read, shard), count)
        self._add_problems([Problem(name, "the shard is missing") for name in listing.missing])

    def _add_raw(self, shards: Sequence[Shard]) -> None:
        for shard in shards:
            if not shard.bundle:
                self._add_partition(shard, partial(self._read_raw, shard), None)
                continue
            for numbers in map(range, starts := self._starts_in(shard.bundle), starts[1:]):
                self._add_partition((shard, numbers), partial(self._read_raw, shard, numbers), len(numbers))

    def _starts_in(self, bundle: Bundle) -> list[int]:
        """The first record of each partition, and then the end."""
        if not self._partition_bytes:
            return [*range(0, len(bundle), _PICTURES_IN_A_PARTITION), len(bundle)]
        size = int(bundle.edges[-1])
        parts = max(1, round(size / self._partition_bytes))
        return [*sorted({bundle.number_at(size * part // parts) for part in range(parts)}), len(bundle)]

    def _read_raw(self, shard: Shard, numbers: range | None = None) -> Iterator[Item | Problem]:
        with closing(self._source.open_reader()) as reader:
            arguments = shard, partial(reader.read, shard), self._source.max_record_bytes
            yield from FolderScanner(*arguments).items(numbers) if numbers else raw_scanner_for(*arguments).items()

    def _add_problems(self, problems: Sequence[Problem]) -> None:
        if problems:
            self._add_partition(problems, lambda: problems, len(problems))

    def _add_partition(self, what: object, read: Callable[[], Iterable[Item | Problem]], count: int | None) -> None:
        """A shard's ``repr`` has its path, size and stamp, and no secret."""
        self.partitions.append(Partition((what, self._choices, self._source.max_record_bytes), read, count))
