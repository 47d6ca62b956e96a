"""The functions of ISA-L inside the ``isal`` wheel, for C code that calls them without the GIL."""

import ctypes

import isal
from isal import isal_zlib


def find_addresses(*symbols: str) -> tuple[int, ...] | None:
    """None where the wheel does not export them."""
    if isal.ISAL_MAJOR_VERSION != 2:  # The C code knows this version's signatures and state.
        return None
    try:
        library = ctypes.CDLL(isal_zlib.__file__)
        return tuple(ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in symbols)
    except (OSError, AttributeError):
        return None


CRC32C = (find_addresses("crc32_iscsi") or (0,))[0]
"""The address that csrc/crc32c.h takes, or 0."""
