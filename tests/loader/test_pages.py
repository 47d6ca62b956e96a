import gc

import psutil
import pytest

from torch_i1.base.pages import map_pages

SIZE = 2**30


def mapped_bytes():
    gc.collect()
    return psutil.Process().memory_info().vms


def test_pages_are_zeros_that_last_as_long_as_any_view_of_them():
    memory = map_pages(SIZE)
    end = memory[-4:]
    memory[-2:] = b"ab"
    held = mapped_bytes()
    del memory
    assert mapped_bytes() > held - SIZE // 2
    assert end == b"\0\0ab"
    del end
    assert mapped_bytes() < held - SIZE // 2


@pytest.mark.parametrize("size", [2**62, 2**64 + 4096])
def test_more_than_the_system_has_is_a_memory_error(size):
    with pytest.raises(MemoryError, match=f"{size:,} bytes"):
        map_pages(size)
