"""From records to the catalog's rows.

A feature whose name is taken, in any case, gets the prefix ``record_``. Within a column, integers beside floats become
doubles, and numbers beside text become text.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from torch_i1.base.packed import Buffer
from torch_i1.base.records import Cells, Found
from torch_i1.errors import ImageError
from torch_i1.image.decode import size_of
from torch_i1.image.header import declared_size
from torch_i1.image.viewing import Viewing, viewed_size
from torch_i1.tfrecord.cells import read_cells
from torch_i1.tfrecord.schema import Schema

if TYPE_CHECKING:
    import pyarrow as pa

ReadCells: TypeAlias = Callable[[Sequence[Buffer], Schema], Cells]

_TYPES = {"start": "int64", "stop": "int64", "problem": "string", "name": "string", "height": "int32", "width": "int32"}
FIXED_COLUMNS = tuple(_TYPES)
MAX_COLUMNS = 256

# `dataset.catalog()` adds the last two.
_RESERVED = frozenset((*FIXED_COLUMNS, "key", "source"))
_CLASH_PREFIX = "record_"
# A `tf.train.Example` has 32-bit floats. Kept so, they compare equal to the decimals that they were made from.
_FURTHER_TYPES = {int: "int64", float: "float32", str: "string"}
_MAX_SIDE = 2**31 - 1
_VIEWING = Viewing()
# Rows wait as Python objects, which take ten times the memory, until there are this many.
_WAITING_ROWS = 2**14
# A record that is being described may need a list for each of its features, as long as the whole group.
_GROUP_RECORDS = 256


def describe_records(records: Sequence[Found], schema: Schema, cells: ReadCells = read_cells) -> "pa.Table":
    """The catalog's rows for records in hand. ``cells`` is their shard's ``cells_of``, by default that of TFRecords."""
    rows = Rows(schema, cells)
    rows.add(records)
    return rows.take(len(records))


class Rows:
    """A queue that takes records and gives their rows. It keeps no payload."""

    def __init__(self, schema: Schema, cells: ReadCells) -> None:
        self._schema, self._cells = schema, cells
        self._fixed: dict[str, list[Any]] = {name: [] for name in FIXED_COLUMNS}
        self._further: dict[str, list[Any]] = {}
        self._features: set[str] = set()
        self._has_warned = False
        # Each has the fixed columns, and then the further ones under their features' names, which may be the same.
        self._tables: list[pa.Table] = []

    def __len__(self) -> int:
        return sum(map(len, self._tables)) + len(self._fixed["start"])

    def add(self, records: Iterable[Found]) -> None:
        found = list(records)
        for first in range(0, len(found), _GROUP_RECORDS):
            self._add_group(found[first : first + _GROUP_RECORDS])
            if len(self._fixed["start"]) >= _WAITING_ROWS:
                self._convert()

    def take(self, count: int) -> "pa.Table":
        """The next rows, with the further columns in which any of them has a value."""
        if self._fixed["start"] or not self._tables:
            self._convert()
        taken = []
        while count > len(self._tables[0]):
            taken.append(self._tables.pop(0))
            count -= len(taken[-1])
        taken.append(self._tables[0].slice(0, count))
        self._tables[0] = self._tables[0].slice(count)
        return _join(taken)

    def _add_group(self, records: list[Found]) -> None:
        starts, stops, payloads, damage = zip(*records, strict=True)
        cells, before = self._cells(payloads, self._schema), len(self._fixed["start"])
        problems, names = cells.problems, cells.names
        if any(damage):
            problems = [first or second for first, second in zip(damage, problems, strict=True)]
            names = [None if problem else name for problem, name in zip(problems, names, strict=True)]
        heights, widths = zip(*map(_viewed_size if cells.as_viewed else _size, cells.images), strict=True)
        for column, values in zip(self._fixed.values(), (starts, stops, problems, names, heights, widths), strict=True):
            column += values
        for feature, more in sorted(cells.further.items()):
            if feature in self._features or self._admit(feature):
                column = self._further.setdefault(feature, [])
                column += [None] * (before - len(column))
                column += more

    def _admit(self, feature: str) -> bool:
        if len(self._features) < MAX_COLUMNS:
            self._features.add(feature)
            return True
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("torch_i1").warning(
                "A shard's catalog has room for %d features, so %.80r and any later ones are no columns.",
                *(MAX_COLUMNS, feature),
            )
        return False

    def _convert(self) -> None:
        import pyarrow as pa

        count = len(self._fixed["start"])
        arrays = [pa.array(values, _TYPES[name]) for name, values in self._fixed.items()]
        arrays += [_array_of(values + [None] * (count - len(values))) for values in self._further.values()]
        self._tables.append(pa.Table.from_arrays(arrays, [*self._fixed, *self._further]))
        self._fixed, self._further = {name: [] for name in FIXED_COLUMNS}, {}


def column_names(features: Iterable[str]) -> Mapping[str, str]:
    """Each feature's column. SQL ignores case, so names that differ in nothing else clash too."""
    names, taken = {}, {"", *_RESERVED}
    for feature in sorted(features):
        name = feature
        while name.lower() in taken:
            name = _CLASH_PREFIX + name
        names[feature] = name
        taken.add(name.lower())
    return names


def _size(image: Buffer) -> tuple[int, int] | tuple[None, None]:
    height, width = declared_size(image)  # type: ignore[arg-type]
    if image and not (height and width):
        height, width = size_of(bytes(image)) or (0, 0)
    return (height, width) if 0 < height <= _MAX_SIDE and 0 < width <= _MAX_SIDE else (None, None)


def _viewed_size(image: Buffer) -> tuple[int, int] | tuple[None, None]:
    try:
        return viewed_size(image, _VIEWING, _MAX_SIDE)  # type: ignore[arg-type]
    except ImageError:
        return _size(image)


def _array_of(values: list[Any]) -> "pa.Array":
    import pyarrow as pa

    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) == 1:
        return pa.array(values, _FURTHER_TYPES[kinds.pop()])
    import pyarrow.compute as pc

    parts = [
        pa.array([each if type(each) is kind else None for each in values], _FURTHER_TYPES[kind]) for kind in kinds
    ]
    return pc.coalesce(*_of_one_type(parts))


def _of_one_type(parts: "list[pa.Array]") -> "list[pa.Array]":
    """Integers and floats together become doubles, and numbers beside text become text."""
    types = {str(part.type) for part in parts}
    if len(types) == 1:
        return parts
    return [part.cast("string" if "string" in types else "float64", safe=False) for part in parts]


def _join(tables: "list[pa.Table]") -> "pa.Table":
    import pyarrow as pa

    fixed = len(FIXED_COLUMNS)
    columns = {
        name: pa.chunked_array([table.column(place).chunk(0) for table in tables if len(table)], kind)
        for place, (name, kind) in enumerate(_TYPES.items())
    }
    further: dict[str, dict[int, pa.Array]] = {}
    for number, table in enumerate(tables):
        for feature, column in zip(table.column_names[fixed:], table.columns[fixed:], strict=True):
            if column.null_count < len(column):
                further.setdefault(feature, {})[number] = column.chunk(0)
    for feature, name in column_names(further).items():
        cast = _of_one_type(list(further[feature].values()))
        parts = dict(zip(further[feature], cast, strict=True))
        columns[name] = pa.chunked_array(
            parts[number] if number in parts else pa.nulls(len(table), cast[0].type)
            for number, table in enumerate(tables)
        )
    return pa.Table.from_arrays(list(columns.values()), list(columns))
