"""Memory-mapped files whose checksums are verified a page at a time, as the pages are first used.

A joined table can be hundreds of gigabytes, of which a rank reads a tiny part. It cannot verify all of that first.
"""

import hashlib
import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np
from crc32c import crc32c
from numpy.typing import DTypeLike, NDArray

from torch_i1.base.isal import CRC32C

try:
    import torch_i1.sources.selection.native as native
except ImportError:
    native = None  # type: ignore[assignment]

Integers: TypeAlias = NDArray[np.int64]
Ranges: TypeAlias = NDArray[np.int64]
"""Contiguous, and of shape (ranges, 2): each one's start and stop."""

_PAGE = 4096
_CHECKSUM = np.dtype("<u4")
_MAGIC = b"i1select"
_PAGES_REMEMBERED = 1 << 18
_SLOW_PAGE_SECONDS = 5e-6


def spread(starts: Integers, counts: Integers) -> Integers:
    """``counts[i]`` consecutive numbers from ``starts[i]``, for each i in turn."""
    ends = counts.cumsum()
    numbers: Integers = (starts - ends + counts).repeat(counts) + np.arange(ends[-1] if len(ends) else 0)
    return numbers


class MappedWriter:
    """Writes a file's content, then a CRC-32C for each page of it, then eight bytes that name the format."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb")
        self._size = 0
        self._checksums = bytearray()
        self._rest = b""

    def write(self, content: Any) -> None:
        """Appends a contiguous array, or any other buffer."""
        if isinstance(content, np.ndarray):
            content = content.reshape(-1).view(np.uint8).data
        data = memoryview(content).cast("B")
        self._file.write(data)
        self._size += len(data)
        room = _PAGE - len(self._rest)
        self._rest, data = self._rest + data[:room], data[room:]
        if len(self._rest) == _PAGE:
            whole = len(data) - len(data) % _PAGE
            later = [crc32c(data[start : start + _PAGE]) for start in range(0, whole, _PAGE)]
            self._checksums += np.array([crc32c(self._rest), *later], _CHECKSUM).tobytes()
            self._rest = bytes(data[whole:])

    def finish(self) -> dict[str, Any]:
        """The content's size, and a digest of it."""
        if self._rest:
            self._checksums += crc32c(self._rest).to_bytes(4, "little")
        self._file.write(bytes(-self._size % 8) + self._checksums + _MAGIC)
        self._file.flush()
        os.fsync(self._file.fileno())
        self.close()
        return {"size": self._size, "digest": hashlib.sha256(self._checksums).hexdigest()}

    def close(self) -> None:
        self._file.close()


class Mapped:
    """A ``MappedWriter``'s file, for any number of threads. ``data`` is unverified where ``check`` has not been.

    Raises ValueError if the file is not whole. ``on_damage`` is called for a page that fails its checksum, with
    whether the path still leads to this file.
    """

    def __init__(self, path: Path, size: int, on_damage: Callable[[bool], NoReturn]) -> None:
        with path.open("rb") as file:
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._path, self._status = path, os.fstat(file.fileno())
        self.size, self._on_damage = size, on_damage
        pages, padded = -(-size // _PAGE), size + -size % 8
        if len(self.data) != padded + pages * _CHECKSUM.itemsize + len(_MAGIC):
            raise ValueError("not a whole file")
        self.data.madvise(mmap.MADV_RANDOM)
        self._content = memoryview(self.data)[:size]
        self._checksums = np.frombuffer(self.data, _CHECKSUM, pages, padded)
        # Slot p % len holds p + 1 once page p is verified. Pages share slots, so that the memory has a bound.
        self._verified = np.zeros(min(pages, _PAGES_REMEMBERED) or 1, np.uint32)
        self._pages = self._content, self._checksums, self._verified
        self._is_slow = True

    def unverified(self, dtype: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self._content, dtype)

    def read_all(self, dtype: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self.read(0, self.size), dtype)

    def read(self, start: int, stop: int) -> memoryview:
        self.read_ahead(start, stop)
        self.check(np.array([[start, stop]], np.int64))
        return self._content[start:stop]

    def read_ahead(self, start: int = 0, stop: int | None = None) -> None:
        """For when most of a range is about to be used, which would otherwise be read a page at a time."""
        step = 32 * _PAGE  # Linux reads no more for one such hint than the disk's read-ahead, by default this much.
        for place in range(start - start % mmap.PAGESIZE, len(self.data) if stop is None else stop, step):
            self.data.madvise(mmap.MADV_WILLNEED, place, step)

    def take(self, dtype: DTypeLike, items: Integers) -> NDArray[Any]:
        """Of a file of such values. The item -1 is zero."""
        return self._gather(items, np.zeros(len(items), dtype))

    def take_ranges(self, items: Integers) -> Ranges:
        """Of a file of 64-bit offsets: each item and the one after it. The item -1 is an empty range."""
        return self._gather(items, np.zeros((len(items), 2), "<i8"))

    def check(self, ranges: Ranges) -> None:
        """Verifies these ranges of bytes."""
        if native and CRC32C:
            self._heed(*native.verify(self._pages, self._is_slow, CRC32C, ranges))
        else:
            self._heed(*self._verify(*ranges.T))

    def _gather(self, items: Integers, out: NDArray[Any]) -> NDArray[Any]:
        """Fills each row of ``out`` with the verified values that start at its item."""
        if native and CRC32C:
            items = np.ascontiguousarray(items, np.int64)
            self._heed(*native.gather(self._pages, self._is_slow, CRC32C, items, out.itemsize, out))
        elif (present := items >= 0).any():
            firsts, width = items[present, None], out[0:1].size
            self.check((firsts + np.array([0, width])) * out.itemsize)
            out.reshape(-1, width)[present] = self.unverified(out.dtype)[firsts + np.arange(width)]
        return out

    def _heed(self, is_sound: bool, wait: float | None) -> None:
        if not is_sound:
            self._on_damage(self._is_in_place())
        if wait is not None:
            self._is_slow = wait > _SLOW_PAGE_SECONDS

    def _verify(self, starts: Integers, stops: Integers) -> tuple[bool, float | None]:
        """Whether the pages are sound, and the seconds that each took to come, or None if all were verified before."""
        first = starts // _PAGE
        pages = spread(first, (stops + (_PAGE - 1)) // _PAGE - first)
        fresh = np.unique(pages[self._verified[pages % len(self._verified)] != pages + 1])
        if not len(fresh):
            return True, None
        places = fresh * _PAGE
        if self._is_slow:  # The last pages had to be waited for, so the disk is asked for all of these at once.
            for place in (places - places % mmap.PAGESIZE).tolist():
                self.data.madvise(mmap.MADV_WILLNEED, place, _PAGE)
        began = time.perf_counter()
        self.unverified(np.uint8).take(places)  # NumPy waits for them without the GIL.
        wait = (time.perf_counter() - began) / len(places)
        found = [crc32c(self._content[start : start + _PAGE]) for start in places.tolist()]
        if is_sound := found == self._checksums[fresh].tolist():
            self._verified[fresh % len(self._verified)] = fresh + 1
        return is_sound, wait

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(self._path.stat(), self._status)
        except OSError:
            return False
