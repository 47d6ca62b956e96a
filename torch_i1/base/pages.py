"""Large buffers, straight from the system. malloc keeps those that are freed, in each thread's arena apart."""

import ctypes
import mmap
import os
import weakref

import numpy as np

WORTH_MAPPING_BYTES = 2**17
_HUGE_PAGE_BYTES = 2**21
_MAP_FAILED = ctypes.c_void_p(-1).value

# These calls wait for other threads' page faults. The mmap module would hold the GIL meanwhile, and ctypes does not.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


class _Pages:
    """A mapping in the form that NumPy takes. Its array keeps it alive."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}
        weakref.finalize(self, _libc.munmap, address, size).atexit = False


def map_pages(size: int) -> memoryview:
    """Zeros that take memory only as they are written, and give it back when the last view of them goes."""
    length = min(size, 2**63)  # ctypes would wrap a larger one round.
    address = _libc.mmap(None, length, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
    if address == _MAP_FAILED:
        raise MemoryError(f"{size:,} bytes cannot be allocated: {os.strerror(ctypes.get_errno())}")
    if size >= _HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        _libc.madvise(address, size, mmap.MADV_HUGEPAGE)
    return np.asarray(_Pages(address, size)).data
