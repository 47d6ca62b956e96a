"""Lists that hold no Python object for each item, since making and freeing those is most of the time with the GIL."""

import struct
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any, Self, TypeAlias, TypeVar

Buffer: TypeAlias = bytes | bytearray | memoryview
T = TypeVar("T")
_BOUND = struct.Struct("qq")


class Packed(Sequence[T]):
    """Code that knows the kind takes it whole. To all other code it is the list, which is made at the first look."""

    _items: list[T] | None = None

    @abstractmethod
    def unpack(self) -> list[T]: ...

    def __getitem__(self, index: Any) -> Any:
        if self._items is None:
            self._items = self.unpack()
        return self._items[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self.unpack())


class Slices(Packed[memoryview]):
    """Byte ranges of one buffer, or of a buffer each. The C extensions read them through csrc/slices.h.

    ``bounds`` has each range's start and stop, as native 64-bit integers. None stands for the whole buffers.
    """

    def __init__(self, buffers: tuple[Buffer, ...], bounds: bytes | None = None) -> None:
        self.buffers, self.bounds = buffers, bounds

    @classmethod
    def of(cls, items: Sequence[Buffer]) -> Self:
        return items if isinstance(items, cls) else cls(tuple(items))

    @classmethod
    def between(cls, memory: memoryview, edges: Sequence[int]) -> Self:
        bounds = [0] * (2 * len(edges) - 2)
        bounds[::2], bounds[1::2] = edges[:-1], edges[1:]
        return cls((memory,), struct.pack(f"{len(bounds)}q", *bounds))

    def __len__(self) -> int:
        return len(self.buffers) if self.bounds is None else len(self.bounds) // _BOUND.size

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice) or index.step or self.bounds is None:
            return super().__getitem__(index)
        start, stop, _ = index.indices(len(self))
        buffers = self.buffers if len(self.buffers) == 1 else self.buffers[index]
        return Slices(buffers, self.bounds[start * _BOUND.size : stop * _BOUND.size])

    def with_rows(self, rows: Sequence[int], others: "Slices") -> "Slices":
        """These ranges, with the others in the place of some. Both must have bounds."""
        assert self.bounds is not None and others.bounds is not None
        buffers, bounds = list(islice(cycle(self.buffers), len(self))), bytearray(self.bounds)
        for row, buffer, bound in zip(rows, cycle(others.buffers), _BOUND.iter_unpack(others.bounds)):
            buffers[row] = buffer
            _BOUND.pack_into(bounds, row * _BOUND.size, *bound)
        return Slices(tuple(buffers), bytes(bounds))

    def unpack(self) -> list[memoryview]:
        views = [memoryview(buffer) for buffer in self.buffers]
        if self.bounds is None:
            return views
        return [view[start:stop] for view, (start, stop) in zip(cycle(views), _BOUND.iter_unpack(self.bounds))]
