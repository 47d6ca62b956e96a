"""Verifying the pages of mapped files, in C and in NumPy."""

import random

import numpy as np
import pytest

from tests.support.mapped_files import PAGE, check_ranges, open_mapped, take_items
from torch_i1.sources.selection import mapped, native


@pytest.mark.parametrize("extension", [native, None], ids=["c", "numpy"])
@pytest.mark.parametrize("remembered", [2, 1000])
@pytest.mark.parametrize("use", [check_ranges, take_items])
def test_damage_is_reported_just_when_its_page_is_used(tmp_path, monkeypatch, extension, remembered, use):
    monkeypatch.setattr(mapped, "native", extension)
    monkeypatch.setattr(mapped, "_PAGES_REMEMBERED", remembered)
    met = sum(use(random.Random(seed), tmp_path / "file") for seed in range(60))
    assert 100 < met < 380


@pytest.mark.parametrize(("start", "stop"), [(-1, 4), (0, PAGE + 2), (9, 8), (0, 2**63 - 1)])
def test_the_extension_refuses_a_range_outside_the_file(tmp_path, start, stop):
    with pytest.raises(IndexError, match="do not fit"):
        open_mapped(tmp_path / "file", bytes(PAGE + 1)).check(np.array([[start, stop]]))


@pytest.mark.parametrize("item", [2, 3, 2**61, 2**63 - 1])
def test_the_extension_refuses_an_item_outside_the_file(tmp_path, item):
    file = open_mapped(tmp_path / "file", np.array([0, 5, 7], "<i8").tobytes())
    assert file.take_ranges(np.array([1, -1, 0])).tolist() == [[5, 7], [0, 0], [0, 5]]
    with pytest.raises(IndexError, match="do not fit"):
        file.take_ranges(np.array([0, item]))
