import zlib

import pytest

from torch_i1.image import decode
from torch_i1.image.reference import ReferenceDecoder
from torch_i1.image.tuned import TunedDecoder

DECODERS = {
    "vector": TunedDecoder(),
    "portable": TunedDecoder(vector=False),
    "no-symbols": TunedDecoder(crc32=zlib.crc32),
    "pillow": ReferenceDecoder(),
}


@pytest.fixture(params=DECODERS)
def decoder(request, monkeypatch):
    """Runs a test once on each code path."""
    monkeypatch.setattr(decode, "_decoder", DECODERS[request.param])
    return request.param


@pytest.fixture
def no_detour(decoder, monkeypatch):
    """Like ``decoder``, and fails if the extension leaves any work to Pillow or NumPy."""

    def refuse(*arguments):
        pytest.fail("the extension declined")

    if decoder != "pillow":
        monkeypatch.setattr(decode, "load_rgb", refuse)
        monkeypatch.setattr(ReferenceDecoder, "convert", refuse)
