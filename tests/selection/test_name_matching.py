"""The search among a name index's entries, in C and in NumPy."""

import numpy as np
import pytest

from torch_i1.sources.selection import name_index, native


@pytest.mark.parametrize("extension", [native, None], ids=["c", "numpy"])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_a_hash_is_found_just_if_both_halves_match_within_its_range(monkeypatch, extension, count):
    monkeypatch.setattr(name_index, "native", extension)
    rng = np.random.default_rng(count)
    known = [(high, low) for high in (0, 1, 2**64 - 1) for low in (0, 1, 2**63)]
    entries = np.array([(*each, 100 + place) for place, each in enumerate(known)], np.uint64).reshape(-1)
    wanted = [known[place] for place in rng.integers(len(known), size=count)]
    ranges = np.sort(rng.integers(len(known) + 1, size=(count, 2)))
    expected = [
        known.index(each) if each in known[start:stop] else -1
        for each, (start, stop) in zip(wanted, ranges, strict=True)
    ]
    places, rows = name_index.match_hashes(entries, ranges, np.array(wanted, np.uint64).reshape(-1, 2))
    assert places.tolist() == expected
    assert rows.tolist() == [-1 if place < 0 else 100 + place for place in expected]


@pytest.mark.parametrize(("start", "stop"), [(-1, 1), (0, 3), (2**62, 2**63 - 1)])
def test_the_extension_refuses_a_range_outside_the_entries(start, stop):
    with pytest.raises(IndexError, match="do not fit"):
        name_index.match_hashes(np.zeros(6, np.uint64), np.array([[start, stop]]), np.ones((1, 2), np.uint64))
