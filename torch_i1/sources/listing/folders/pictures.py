"""Which of a folder's files make which records, and an account of all that do not."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from torch_i1.base.choices import Choices
from torch_i1.base.wording import some
from torch_i1.errors import ConfigError
from torch_i1.sources.containers.names import is_picture
from torch_i1.sources.listing.file_set import FileSet
from torch_i1.sources.listing.folders.finding import Files, relative
from torch_i1.sources.listing.folders.pairs import names_folders, pair_up, suspect_pairs
from torch_i1.sources.listing.folders.records import ListedRecord, bundle_records
from torch_i1.sources.listing.folders.tables import TABLE_NAMES, TABLE_SUFFIXES, read_caption_table
from torch_i1.sources.listing.splits import Splitter
from torch_i1.sources.listing.tree import Entry, Tree

_ABOUT_THE_DATA = re.compile(r"(readme|licen[sc]e).*|.*_stats\.json", re.IGNORECASE)


def is_table(entry: Entry) -> bool:
    """Whether it describes the pictures in and below its folder."""
    return entry.name.lower() in TABLE_NAMES


@dataclass
class PictureFolder:
    """Finds the records below ``root``: those of its tables, in their order, and then its other pictures."""

    tree: Tree
    root: str
    choices: Choices
    listed: Sequence[Entry] = ()
    """The files that are known to be there, with all others of their folders."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._files, self._label = Files(self.tree, self.listed), self.tree.describe(self.root)

    def select_all(self, entries: Sequence[Entry], split: str) -> FileSet:
        """``entries`` are the files that are neither tars nor Parquet shards, and are all accounted for."""
        pictures = [entry for entry in entries if is_picture(entry.path)]
        splitter = Splitter.of(pictures, self.root, self._label, split, self.choices, self.notes)
        file_set = self._select(self._records(pictures, list(filter(is_table, entries)), splitter))
        self._note_other_files(entries)
        return file_set

    def select_some(self, pictures: Sequence[Entry], split: str) -> FileSet:
        """Those that a pattern has picked."""
        splitter = Splitter.of(pictures, self.root, self._label, split, self.choices, self.notes, picked=True)
        wanted, records = set(pictures), self._records(pictures, list(filter(is_table, self.listed)), splitter)
        return self._select(record for record in records if not wanted.isdisjoint(record.pictures.values()))

    def select_table(self, table: Entry) -> FileSet:
        return self._select(
            read_caption_table(table, self.root, self._files, self.choices), self.tree.describe(table.path)
        )

    def _select(self, records: Iterable[ListedRecord], label: str | None = None) -> FileSet:
        bare: list[str] = []

        def noting() -> Iterator[ListedRecord]:
            for record in records:
                if not (record.problem or record.captions or record.texts):
                    bare.append(record.name)
                yield record

        shards = bundle_records(self.tree, label or self._label, noting(), self.choices)
        if bare and not self.choices.packing:  # That counts them itself, once it has read the text files.
            self.notes.append(f"{self._label}: no caption was found for {len(bare):,} picture(s): {some(bare)}.")
        return FileSet(bundles=shards, notes=self.notes)

    def _records(
        self, pictures: Sequence[Entry], tables: Sequence[Entry], splitter: Splitter
    ) -> Iterator[ListedRecord]:
        files, describe, by_folder = self._files, self.tree.describe, _by_folder(self.tree, tables)
        for table in tables:
            files.used.add(table.path)
            if splitter.may_hold(table):
                records = read_caption_table(table, self.root, files, self.choices)
                yield from (each for each in records if splitter.takes(next(iter(each.pictures.values()), table)))
        loose, unlisted = [], []
        for picture in pictures:
            if picture.path in files.used:
                continue
            if not splitter.takes(picture):
                files.used.add(picture.path)
                files.texts_of(picture)
            elif table_path := _table_above(picture.path, by_folder):
                files.used.add(picture.path)
                unlisted.append(ListedRecord(describe(picture.path), problem=f"no usable row of {table_path} names it"))
            else:
                loose.append(picture)
        yield from self._loose(loose)
        if self.choices.packing:
            yield from unlisted
        elif unlisted:
            names = some(record.where for record in unlisted)
            self.notes.append(f"{self._label}: left out {len(unlisted):,} picture(s) that no table names: {names}.")

    def _loose(self, pictures: Sequence[Entry]) -> Iterator[ListedRecord]:
        if names_folders(pictures, self.root, self.choices):
            yield from pair_up(pictures, self.root, self._files, self.choices)
            return
        if pictures and self.choices.image_columns and self.choices.packing and not any(map(is_table, self.listed)):
            raise ConfigError(f"{self._label} has no table, and no folders {some(self.choices.image_columns)} to pair.")
        self.notes += suspect_pairs(pictures, self._label, self.choices)
        for picture in pictures:
            self._files.used.add(picture.path)
            where, name = self.tree.describe(picture.path), relative(picture.path, self.root)
            yield ListedRecord(where, name, {"image": picture}, self._files.texts_of(picture))

    def _note_other_files(self, entries: Sequence[Entry]) -> None:
        others = [
            each for each in entries if each.path not in self._files.used and not _ABOUT_THE_DATA.fullmatch(each.name)
        ]
        if suffixes := Counter(posixpath.splitext(entry.name)[1].lower() or "no suffix" for entry in others):
            counts = ", ".join(f"{count:,} with {suffix}" for suffix, count in suffixes.most_common(8))
            names = some((relative(entry.path, self.root) for entry in others), 3)
            table = " To use a table, name it in the folder's place." if suffixes.keys() & set(TABLE_SUFFIXES) else ""
            self.notes.append(
                f"{self._label}: files that are part of no record are passed over: {counts} ({names}).{table}"
            )


def _by_folder(tree: Tree, tables: Iterable[Entry]) -> dict[str, str]:
    found: dict[str, str] = {}
    for table in tables:
        folder, path = posixpath.dirname(table.path), tree.describe(table.path)
        if found.setdefault(folder, path) != path:
            raise ConfigError(f"{found[folder]} and {path} both describe their folder. Name one in the folder's place.")
    return found


def _table_above(picture: str, tables: dict[str, str]) -> str | None:
    folder = picture
    while tables and (parent := posixpath.dirname(folder)) != folder:
        if parent in tables:
            return tables[parent]
        folder = parent
    return None
