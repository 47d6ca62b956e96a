import itertools

import pytest
import torch

from torch_i1 import ConfigError, I1Dataset, I1Stream


def test_batches_of_any_size_follow_the_endless_order(folder):
    expected = next(iter(I1Dataset(folder, size=8, batch_size=140, repeat=True, seed=3)))
    with I1Stream(folder, size=8, seed=3) as stream:
        images, captions = zip(*map(stream.batch, (1, 31, 32, 70, 6)), strict=True)
        assert stream.stats().records == 140
    assert list(map(len, images)) == list(map(len, captions)) == [1, 31, 32, 70, 6]
    assert torch.equal(torch.cat(images), expected["image"])
    assert list(itertools.chain(*captions)) == expected["caption"]


def test_misuse_is_refused(folder):
    with pytest.raises(ConfigError, match="endless"):
        I1Stream(folder, repeat=False)
    with I1Stream(folder, size=8) as stream, pytest.raises(ConfigError, match="n must be"):
        stream.batch(0)
    with pytest.raises(ConfigError, match="closed"):
        stream.batch(1)
