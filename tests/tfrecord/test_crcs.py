"""The versions of ISA-L's CRCs that are chosen for this processor."""

import ctypes
import random
import zlib
from pathlib import Path

import pytest
from crc32c import crc32c

from torch_i1.base import native
from torch_i1.base.isal import find_crc

WORD = ctypes.c_uint32


def test_both_crcs_are_right_at_every_length_and_alignment():
    castagnoli = ctypes.CFUNCTYPE(WORD, ctypes.c_void_p, ctypes.c_int, WORD)(find_crc("crc32_iscsi"))
    gzip = ctypes.CFUNCTYPE(WORD, WORD, ctypes.c_void_p, ctypes.c_uint64)(find_crc("crc32_gzip_refl"))
    rng = random.Random(0)
    memory = ctypes.create_string_buffer(data := rng.randbytes(300_000))
    for size in [*range(1100), *(rng.randrange(299_000) for _ in range(200))]:
        start = rng.randrange(64)
        address, part = ctypes.addressof(memory) + start, data[start : start + size]
        assert castagnoli(address, size, 0xFFFFFFFF) ^ 0xFFFFFFFF == crc32c(part), size
        assert gzip(0, address, size) == zlib.crc32(part), size


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="Only Linux lists the processor's features there.")
def test_the_processor_is_seen_as_the_kernel_sees_it():
    features = set(Path("/proc/cpuinfo").read_text().split()) & {"avx2", "vpclmulqdq", "gfni"}
    assert native.has_vpclmulqdq_without_gfni() == (features == {"avx2", "vpclmulqdq"})
