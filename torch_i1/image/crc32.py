"""Hands ISA-L's CRC-32, from the ``isal`` wheel, to the C extension."""

from collections.abc import Callable

from isal import isal_zlib

from torch_i1.base.isal import find_crc

Crc32 = int | Callable[[bytes], int]


def find_crc32() -> Crc32:
    """The address of ISA-L's own function where the wheel exports it, since that needs no GIL. Else its Python one."""
    return find_crc("crc32_gzip_refl") or isal_zlib.crc32
