"""The sample is of records named "0" to "29", with `where="score > 25"`, `exclude=["27", "none"]` and a table."""

from pathlib import Path

import numpy as np

from torch_i1.sources.selection.cache import Result
from torch_i1.sources.selection.columns import StoredColumn
from torch_i1.sources.selection.name_index import NameIndex, hash_names


def stored(kind):
    (folder,) = (Path(__file__).parent / "selection-v1").glob(f"{kind}-*")
    return Result(folder)


def test_a_table_of_version_1_opens():
    _, rows = NameIndex(stored("names")).find(hash_names(["2", "0", "30"]))
    assert rows.tolist() == [2, 0, -1]
    cells = StoredColumn(stored("captions"), "cells", "bytes").slices(rows)
    assert list(cells) == [b"of 2\xff", b"of 0\xffb", b""]
    scores = StoredColumn(result := stored("column"), "cells", result.facts["kind"])
    assert scores.arrow(rows).to_pylist() == [2, 0, None]


def test_exclusions_and_a_selection_of_version_1_open():
    _, rows = NameIndex(stored("exclude")).find(hash_names(["27", "28", "none"]))
    assert (rows >= 0).tolist() == [True, False, True]
    bits = stored("selected").files["bits"].read_all(np.uint8)
    assert np.flatnonzero(np.unpackbits(bits, bitorder="little")).tolist() == [26, 28, 29]
