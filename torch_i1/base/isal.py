"""The CRCs of ISA-L inside the ``isal`` wheel, for C code that calls them without the GIL."""

import ctypes

import isal
from isal import isal_zlib

try:
    import torch_i1.base.native as native
except ImportError:
    native = None  # type: ignore[assignment]


def find_crc(symbol: str) -> int:
    """The address of that function's fastest version, or 0 where the wheel does not export it."""
    if isal.ISAL_MAJOR_VERSION != 2:  # The C code knows this version's signatures.
        return 0
    # ISA-L 2.32 takes its AVX2 versions only on processors with GFNI, which they do not use. AMD's Zen 3 lacks it, and
    # would get ones of half the speed. Another release's may need it.
    is_passed_over = isal.ISAL_MINOR_VERSION == 32 and native and native.has_vpclmulqdq_without_gfni()
    return (_find_address(f"{symbol}_avx2") if is_passed_over else 0) or _find_address(symbol)


def _find_address(symbol: str) -> int:
    try:
        return ctypes.cast(ctypes.CDLL(isal_zlib.__file__)[symbol], ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0


CRC32C = find_crc("crc32_iscsi")
"""The address that csrc/crc32c.h takes, or 0."""
