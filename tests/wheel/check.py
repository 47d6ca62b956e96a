"""Run where a wheel has been installed. A build without its optional extensions succeeds, so this looks for them."""

import importlib
import platform
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import torch_i1
from torch_i1.image import decoder_name

assert Path(torch_i1.__file__).is_relative_to(sys.prefix), f"This is the source tree: {torch_i1.__file__}"
for package in ("base", "image", "storage", "tfrecord", "sources.containers", "sources.selection"):
    importlib.import_module(f"torch_i1.{package}.native")
assert decoder_name() == ("avx2" if platform.machine() == "x86_64" else "neon"), decoder_name()
assert list(Path(torch_i1.__file__).parent.glob("align/*.cu")), "The CUDA kernels' source is missing."

pixels = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
with tempfile.TemporaryDirectory() as scratch:
    folder, expected = Path(scratch, "pictures"), {}
    folder.mkdir()
    for name in ("a.png", "b.jpg"):
        Image.fromarray(pixels).save(folder / name)
        (folder / name).with_suffix(".txt").write_text(name)
        with Image.open(folder / name) as saved:
            expected[name] = np.asarray(saved.resize((32, 24), Image.Resampling.LANCZOS)).tolist()
    dataset = torch_i1.I1Dataset(folder, size=(24, 32), dtype=torch.uint8, cache_dir=Path(scratch, "cache"))
    assert {sample["caption"]: sample["image"].permute(1, 2, 0).tolist() for sample in dataset} == expected
print(f"The wheel decodes with {decoder_name()}, to Pillow's pixels.")
