import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

pytest.importorskip("skimage")


def test_the_example_undoes_its_shifts_and_draws_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["align_pairs.py", "--output", str(tmp_path / "sheet.png")])
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/align_pairs.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert all(f"shift {shift}" in printed for _, shift in example["EDITS"])
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.size == (1036, 840)
