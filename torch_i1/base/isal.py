"""The functions of ISA-L inside the ``isal`` wheel, for C code that calls them without the GIL."""

import ctypes

import isal
from isal import isal_zlib


def find_address(symbol: str) -> int:
    """0 where the wheel does not export it."""
    if isal.ISAL_MAJOR_VERSION != 2:  # The C code knows this version's signatures.
        return 0
    try:
        return ctypes.cast(ctypes.CDLL(isal_zlib.__file__)[symbol], ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0


CRC32C = find_address("crc32_iscsi")
"""The address that csrc/crc32c.h takes, or 0."""
