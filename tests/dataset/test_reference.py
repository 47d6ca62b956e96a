"""Shards that TensorFlow wrote, against what TensorFlow reads from them."""

import hashlib
import shutil

import pytest
import torch
from torch.utils.data import DataLoader

from torch_i1 import I1Dataset, I1Loader


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("kind", ["plain", "gzip"])
@pytest.mark.parametrize("loader", ["DataLoader", "I1Loader"])
def test_names_captions_and_pixels_are_tensorflows(reference, kind, workers, loader):
    folder, expected = reference
    options = {"dtype": torch.uint8, "caption": "all"}
    if loader == "DataLoader":
        batches = DataLoader(I1Dataset(folder / kind, **options), batch_size=4, num_workers=workers)
    else:
        batches = I1Loader(I1Dataset(folder / kind, batch_size=4, **options), num_workers=workers)
    found = [
        (name, captions, hashlib.sha256(image.permute(1, 2, 0).contiguous().numpy()).hexdigest())
        for batch in batches
        for name, captions, image in zip(batch["name"], batch["caption"], batch["image"], strict=True)
    ]
    assert sorted(found) == [(each["name"], each["captions"], each["rgb_sha256"]) for each in expected]


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_records_are_counted_with_and_without_metadata(reference, kind, tmp_path):
    folder, expected = reference
    assert I1Dataset(folder / kind, cache_dir=tmp_path / "cache").num_records == len(expected)
    assert not (tmp_path / "cache").exists()
    shutil.copytree(folder / kind, tmp_path / "dataset/1.0.0", ignore=shutil.ignore_patterns("*.json"))
    assert I1Dataset(tmp_path / "dataset").num_records == len(expected)
