"""Pictures that a ``metadata.csv`` or ``metadata.jsonl`` lists, as in Hugging Face's image folders."""

import posixpath
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from torch_i1.base.choices import Choices
from torch_i1.base.wording import one_line
from torch_i1.errors import ConfigError
from torch_i1.sources.containers import exported
from torch_i1.sources.containers.names import (
    NAME_COLUMN,
    caption_columns,
    choose_pictures,
    find_columns,
    is_parquet,
    require_columns,
    some_columns,
)
from torch_i1.sources.listing.folders.finding import Files, relative
from torch_i1.sources.listing.folders.records import ListedRecord
from torch_i1.sources.listing.tree import Entry, Tree
from torch_i1.storage.options import redact
from torch_i1.tables import Row, captions_in_cell, plain_name, read_table
from torch_i1.tables.column_types import TEXT, find_local_date, find_spelling, is_code

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx", ".txt")
TABLE_NAMES = {f"metadata.{suffix}" for suffix in ("csv", "tsv", "jsonl", "ndjson", "parquet", "csv.txt", "csv.csv")}

# Names of the column with the picture, Hugging Face's first. Only the first that a table has is used.
_FILES = ("file_name", "image_file_name", "filename", "file", "image_path", "file_path", "filepath", "path")
_LESS_SURE_FILES = ("image_file", "image", "img", NAME_COLUMN)
_FURTHER_FILE = "_file_name"


def read_caption_table(table: Entry, root: str, files: Files, choices: Choices) -> list[ListedRecord]:
    """Rows that name the same pictures become one record with all their captions. Names are relative to ``root``."""
    rows = _read_rows(files.tree, table, choices)
    # In JSON, a row may lack any field.
    columns = list(dict.fromkeys(column for row in rows for column in row.cells))
    if not columns:
        return [ListedRecord(row.where, problem=row.problem) for row in rows]
    reader = _RowReader(table, root, files, choices, columns, typed=any(row.typed for row in rows))
    records: dict[object, ListedRecord] = {}
    differing: set[str] = set()
    for number, (row, fields) in enumerate(zip(rows, reader.fields_of(rows), strict=True)):
        record = ListedRecord(row.where, problem=row.problem) if row.problem else reader.read(row, fields)
        identity = (record.name, *record.pictures.values()) if record.pictures else number
        if (first := records.get(identity)) is None:
            records[identity] = record
            continue
        if first.captions is not None:
            first.captions.extend([each for each in record.captions or () if each not in first.captions])
        differing.update(name for name, value in fields.items() if (first.fields or {}).get(name) != value)
    if differing:
        warnings.warn(
            f"{files.tree.describe(table.path)}: rows that name one picture differ in "
            f"{some_columns(sorted(differing))}. Its record has all their captions, and the first row's other cells.",
            stacklevel=1,
        )
    return list(records.values())


def _read_rows(tree: Tree, table: Entry, choices: Choices) -> list[Row]:
    path = tree.describe(table.path)
    content = None if tree.is_local and not is_parquet(path) else tree.read(tree.shard(table), 0, table.size)
    if content is not None and is_parquet(path):
        return _parquet_rows(path, content)
    if choices.image_columns and choices.packing:
        return list(read_table(path, choices.image_columns[0], content=content))
    wanted = set(map(plain_name, choices.image_columns))
    return list(
        read_table(path, lambda name: name in wanted or _names_a_file(name), key_label="'file_name'", content=content)
    )


def _parquet_rows(path: str, content: bytes) -> list[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        cells = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise ConfigError(f"{path} cannot be read as Parquet ({one_line(error)}).") from None
    return [Row(path, number, row, typed=True) for number, row in enumerate(cells, 1)]


class _RowReader:
    """Decides once which columns hold pictures, captions and names, and then turns each row into a record."""

    def __init__(
        self, table: Entry, root: str, files: Files, choices: Choices, columns: list[str], *, typed: bool
    ) -> None:
        self._folder, self._root, self._files, self._typed = posixpath.dirname(table.path), root, files, typed
        path = files.tree.describe(table.path)
        # Rows of JSON that were typed by different people may spell one field in several ways.
        columns = list({plain_name(column): column for column in columns}.values()) if typed else columns
        self._pictures = _picture_columns(columns, choices, path)
        rest = [column for column in columns if column not in (*self._pictures.values(), *_file_columns(columns)[1:])]
        self._captions = require_columns(choices.caption_columns, columns, path) or caption_columns(rest)
        self._has_names = NAME_COLUMN in map(plain_name, rest)
        self._fields = [
            column
            for column in rest
            if column not in self._captions
            and not re.fullmatch(rf"{NAME_COLUMN}|(column|unnamed:)_\d+", plain_name(column))
        ]
        needs_captions = choices.packing and not choices.captions_are_joined
        if needs_captions and not self._captions and set(self._fields) - {exported.COLUMN}:
            raise ConfigError(
                f"{path} has no column 'caption' or 'text'; it has {some_columns(columns)}. "
                "Name the one with the captions: --caption-column NAME."
            )

    def fields_of(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """Each row's other cells. In a CSV file, a column in which every cell spells a number holds numbers."""
        columns = {name: [row.get(name) for row in rows] for name in self._fields}
        if not self._typed:
            # Spreadsheets use semicolons where the comma marks decimals, and there 1.200 may be a whole number.
            points_may_group = any(row.delimiter == ";" for row in rows)
            columns = {
                name: _with_types(cells, f"{rows[0].path}: the column {name!r}", points_may_group=points_may_group)
                for name, cells in columns.items()
            }
        return [
            {name: cells[row] for name, cells in columns.items() if cells[row] is not None} for row in range(len(rows))
        ]

    def read(self, row: Row, fields: dict[str, Any]) -> ListedRecord:
        try:
            found = {feature: self._find(row.get(column)) for feature, column in self._pictures.items()}
            paths = exported.tensor_paths(stored := fields.get(exported.COLUMN))
            tensors = {name: self._find(path) or self._refuse(name, path) for name, path in paths.items()}
            # `export` writes null for a record that has tensors and no picture.
            if stored and self._captions and all(row.get(column, "") is None for column in self._pictures.values()):
                found = {}
            pictures = {
                feature: entry or self._refuse(self._pictures[feature], row.get(self._pictures[feature]))
                for feature, entry in found.items()
            }
            captions = [each for name in self._captions for each in captions_in_cell(row.get(name), typed=self._typed)]
            name = row.get(NAME_COLUMN) if self._has_names else None
        except ValueError as error:
            return ListedRecord(row.where, problem=str(error).removeprefix(f"{row.where}: ").rstrip("."))
        main = next(iter(pictures.values()), None)
        if name is None or (name == "" and not self._typed):
            name = relative(main.path, self._root) if main else ""
        if self._captions or main is None:
            return ListedRecord(row.where, str(name), pictures, {}, tensors, captions, fields)
        return ListedRecord(row.where, str(name), pictures, self._files.texts_of(main), tensors, None, fields)

    def _find(self, cell: object) -> Entry | None:
        if not isinstance(cell, str) or not cell.strip() or "\0" in cell or "://" in cell:
            return None
        spellings = dict.fromkeys((cell, cell.strip()))
        return next(filter(None, (self._files.find(posixpath.join(self._folder, each)) for each in spellings)), None)

    def _refuse(self, column: str, cell: object) -> Entry:
        if cell is None or cell == "":
            raise ValueError(f"{column!r} is empty")
        if not isinstance(cell, str):
            raise ValueError(f"{column!r} must be one file's name, not {cell!r:.80}")
        if "://" in cell:
            raise ValueError(f"{redact(cell)!r:.200} is a URL; download the pictures, and list their files")
        raise ValueError(
            f"there is no file {cell!r:.300} in {self._files.tree.describe(self._folder) or 'this folder'}"
        )


def _with_types(cells: list[str | None], where: str, *, points_may_group: bool) -> list[Any]:
    import pyarrow as pa

    column, spelling = pa.array([cell or "" for cell in cells], pa.string()), TEXT
    try:
        spelling, stray = find_spelling([column], where, points_may_group=points_may_group)
    except ConfigError as error:  # Its numbers could be read in two ways, and may never be needed.
        warnings.warn(f"{error} Until then it is text.", stacklevel=1)
    else:
        if stray and not is_code(stray):
            warnings.warn(f"{where} has numbers, but is text, since it holds {stray!r:.80}.", stacklevel=1)
        elif spelling is TEXT and (date := find_local_date(column)):
            warnings.warn(
                f"{where} has dates such as {date!r}, which compare as text. Write them as 2024-01-31.", stacklevel=1
            )
    values: list[Any] = spelling.read(column).to_pylist()
    return values


def _names_a_file(plain: str) -> bool:
    return plain in _FILES or plain in _LESS_SURE_FILES or plain.endswith(_FURTHER_FILE)


def _picture_columns(columns: Sequence[str], choices: Choices, path: str) -> dict[str, str]:
    """By feature."""
    if choices.packing and choices.image_columns:
        usual, choices = require_columns(choices.image_columns, columns, path), Choices()
    else:
        usual = _file_columns(columns)
        usual += [column for column in find_columns(choices.image_columns, columns) if column not in usual]
    labels = {_picture_label(column): column for column in usual}
    if not (chosen := choose_pictures(list(labels), choices)):
        require_columns(choices.image_columns or _FILES[:1], columns, path)
    return {feature: labels[label] for feature, label in chosen.items()}


def _file_columns(columns: Iterable[str]) -> list[str]:
    """The main picture's column, then those of the further ones, which Hugging Face names ``*_file_name``."""
    plain = {plain_name(column): column for column in columns}
    further = [column for name, column in plain.items() if name.endswith(_FURTHER_FILE)]
    candidates = (*_FILES, *(() if further else _LESS_SURE_FILES))
    main = [plain[name] for name in candidates if name in plain][:1]
    return list(dict.fromkeys(main + further))


def _picture_label(column: str) -> str:
    return (column if column.endswith(_FURTHER_FILE) else plain_name(column)).removesuffix(_FURTHER_FILE)
