"""A table's column in mapped files, from which any rows can be had in a time that does not grow with its length.

The files are Arrow's buffers for the whole column. A column's *kind* is plain JSON: a NumPy type's name, ``"text"``,
``"bytes"``, ``["list", kind]`` or ``["struct", [[name, kind], ...]]``.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from torch_i1.base.packed import Slices
from torch_i1.sources.selection.cache import Draft, Result
from torch_i1.sources.selection.mapped import Integers, Mapped, Ranges, spread

if TYPE_CHECKING:
    import pyarrow as pa

Kind: TypeAlias = Any

TIME = "datetime64[us]"


def kind_of(arrow: "pa.DataType") -> Kind:
    """How values of this type are stored. Raises TypeError if they cannot be."""
    import pyarrow as pa
    from pyarrow import types

    if types.is_dictionary(arrow):
        return kind_of(arrow.value_type)
    if arrow in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return "text"
    if arrow in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(arrow):
        return "bytes"
    if types.is_boolean(arrow):
        return "bool"
    if types.is_integer(arrow):
        return "uint64" if arrow == pa.uint64() else "int64"
    if types.is_floating(arrow) or types.is_decimal(arrow):
        return "float32" if arrow.bit_width <= 32 and not types.is_decimal(arrow) else "float64"
    if types.is_timestamp(arrow) or types.is_date(arrow):
        return TIME
    if types.is_list(arrow) or types.is_large_list(arrow) or types.is_fixed_size_list(arrow):
        return ["list", kind_of(arrow.value_type)]
    if types.is_struct(arrow) and arrow.num_fields:
        return ["struct", [[field.name, kind_of(field.type)] for field in arrow]]
    raise TypeError(str(arrow))


def arrow_type(kind: Kind) -> "pa.DataType":
    import pyarrow as pa

    match kind:
        case "text":
            return pa.large_string()
        case "bytes":
            return pa.large_binary()
        case ["list", item]:
            return pa.large_list(arrow_type(item))
        case ["struct", fields]:
            return pa.struct([(name, arrow_type(field)) for name, field in fields])
    return pa.from_numpy_dtype(np.dtype(kind))


class ColumnWriter:
    """Writes the files whose names start with ``prefix``."""

    def __init__(self, draft: Draft, prefix: str, kind: Kind) -> None:
        self._kind, self._end = kind, 0
        self._valid = draft.file(f"{prefix}.valid")
        self._children = [ColumnWriter(draft, f"{prefix}.{n}", child) for n, child in enumerate(_children(kind))]
        if not self._children:
            self._values = draft.file(f"{prefix}.values")
        if _has_offsets(kind):
            self._offsets = draft.file(f"{prefix}.offsets")
            self._offsets.write(np.zeros(1, np.int64))

    def write(self, cells: "pa.Array") -> None:
        """``cells`` are of the kind's ``arrow_type``. NULL is stored as zero or empty, so equal columns are equal."""
        import pyarrow as pa
        import pyarrow.compute as pc

        self._valid.write(cells.is_valid().to_numpy(zero_copy_only=False))
        if self._kind in ("text", "bytes"):
            cells = cells.cast(pa.large_binary()).fill_null(b"")
            size = self._write_lengths(pc.binary_length(cells))
            if size:
                _, offsets, data = cells.buffers()
                self._values.write(data.slice(np.frombuffer(offsets, np.int64)[cells.offset], size))
        elif self._children:
            if _has_offsets(self._kind):
                self._write_lengths(pc.list_value_length(cells).fill_null(0))
            parts = [cells.flatten()] if _has_offsets(self._kind) else cells.flatten()
            for child, part in zip(self._children, parts, strict=True):
                child.write(part)
        else:
            zero = pa.array(np.zeros(1, self._kind))[0]
            self._values.write(cells.fill_null(zero).to_numpy(zero_copy_only=False))

    def _write_lengths(self, lengths: "pa.Array") -> int:
        counts = lengths.to_numpy().astype(np.int64)
        self._offsets.write(self._end + counts.cumsum())
        self._end += (size := int(counts.sum()))
        return size


class StoredColumn:
    """Reads what a ``ColumnWriter`` wrote. The row -1 is NULL. Only ``arrow`` needs pyarrow."""

    def __init__(self, result: Result, prefix: str, kind: Kind) -> None:
        self.result, self.kind, self._prefix = result, kind, prefix

    def valid(self, rows: Integers) -> NDArray[np.bool_]:
        return self._file("valid").take(np.bool_, rows)

    def numbers(self, rows: Integers) -> NDArray[Any]:
        """With zero for NULL."""
        return self._file("values").take(self.kind, rows)

    def slices(self, rows: Integers) -> Slices:
        """Each cell's place in the mapped file, with no bytes for NULL."""
        ranges, values = self._ranges(rows), self._file("values")
        values.check(ranges)
        return Slices((memoryview(values.data),), ranges.tobytes())

    def texts(self, rows: Integers) -> list[str]:
        return [str(each, errors="replace") for each in self.slices(rows)]

    def arrow(self, rows: Integers) -> "pa.Array":
        import pyarrow as pa

        nulls = ~self.valid(rows)
        children = [StoredColumn(self.result, f"{self._prefix}.{n}", k) for n, k in enumerate(_children(self.kind))]
        match self.kind:
            case "text" | "bytes":
                values, offsets = self._file("values"), self._file("offsets")
                values.check(self._ranges(rows))
                buffers = [None, *(pa.py_buffer(file.unverified(np.uint8)) for file in (offsets, values))]
                whole = pa.Array.from_buffers(arrow_type(self.kind), offsets.size // 8 - 1, buffers)
                return whole.take(pa.array(rows, mask=nulls))
            case ["list", _]:
                starts, stops = self._ranges(rows).T
                items = children[0].arrow(spread(starts, stops - starts))
                edges = np.concatenate([[0], (stops - starts).cumsum()])
                return pa.LargeListArray.from_arrays(edges, items, mask=pa.array(nulls))
            case ["struct", fields]:
                parts = [child.arrow(rows) for child in children]
                return pa.StructArray.from_arrays(parts, [name for name, _ in fields], mask=pa.array(nulls))
        return pa.array(self.numbers(rows), mask=nulls)

    def read_ahead(self) -> None:
        for file in self.result.files.values():
            file.read_ahead()

    def _ranges(self, rows: Integers) -> Ranges:
        return self._file("offsets").take_ranges(rows)

    def _file(self, part: str) -> Mapped:
        return self.result.files[f"{self._prefix}.{part}"]


def _has_offsets(kind: Kind) -> bool:
    return kind in ("text", "bytes") or kind[0] == "list"


def _children(kind: Kind) -> list[Kind]:
    if isinstance(kind, str):
        return []
    return [kind[1]] if kind[0] == "list" else [field for _, field in kind[1]]
