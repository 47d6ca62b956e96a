"""Shards in i1's layout for the benchmarks: crops of real photographs, with one to five long captions each."""

import io
import json
import os
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from PIL import Image

from tests.support.photos import photo_crops
from torch_i1.base.files import write_atomically
from torch_i1.image.png_encoding import encode_png
from torch_i1.tfrecord.example import serialize_example
from torch_i1.tfrecord.tfds import METADATA_NAME
from torch_i1.tfrecord.writer import shard_name, write_shard

Format = Literal["PNG", "JPEG", "packed"]
"""The last is PNG as ``pack`` writes it."""

CACHE = Path(__file__).parents[1] / "build" / "benchmarks"
# Raise one when its records change, so that older folders are not found.
_VERSIONS = {"PNG": 1, "JPEG": 1, "packed": 2}
_SAVE_OPTIONS = {"PNG": {}, "JPEG": {"quality": 90}}
_SUBJECTS = ("A tabby cat", "An astronaut", "A cup of café au lait", "A white rocket", "A field of galaxies")
_PLACES = ("fills the frame", "stands left of the centre", "is seen from above", "is partly cut off by the edge")
_LIGHTS = ("under soft, warm light", "against a dark blue sky", "with the background out of focus", "in deep shadow")


def photo_shards(count: int, size: int, format: Format = "PNG", *, shards: int = 16, width: int | None = None) -> Path:
    """A TFDS folder of ``count`` images, written at the first call and found again under ``build/``.

    They are square unless a ``width`` is given. A record's ``image_name`` is its number, in seven digits.
    """
    shards, shape = min(shards, count), (size, width or size)
    folder = CACHE / f"{format.lower()}-{f'{width}x' if width else ''}{size}px-{count}-in-{shards}-v{_VERSIONS[format]}"
    if (folder / METADATA_NAME).exists():  # It is written last.
        return folder
    paths = [folder / shard_name(number, shards) for number in range(shards)]
    slices = [range(count * number // shards, count * (number + 1) // shards) for number in range(shards)]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        lengths = list(threads.map(write_shard, paths, (_payloads(numbers, shape, format) for numbers in slices)))
    split = {
        "name": "train",
        "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
        "numBytes": str(sum(path.stat().st_size for path in paths)),
        "shardLengths": list(map(str, lengths)),
    }
    metadata = {"fileFormat": "tfrecord", "name": "dataset", "splits": [split], "version": "1.0.0"}
    with write_atomically(folder / METADATA_NAME) as file:
        file.write(json.dumps(metadata, indent=2).encode())
    return folder


def encode(image: Image.Image, format: Format, **options: int) -> bytes:
    """The image as Pillow saves it: PNG at its defaults, JPEG at quality 90."""
    if format == "packed":
        return encode_png(image)
    file = io.BytesIO()
    image.save(file, format, **_SAVE_OPTIONS[format], **options)
    return file.getvalue()


def _payloads(numbers: range, shape: tuple[int, int], format: Format) -> Iterator[bytes]:
    rng = random.Random(numbers.start)
    for number, image in zip(numbers, photo_crops(len(numbers), max(shape), seed=numbers.start), strict=True):
        yield serialize_example(
            {
                "image": encode(image.crop((0, 0, shape[1], shape[0])), format),
                "image/shape": [*shape, 3],
                "caption": [long_caption(rng) for _ in range(rng.randint(1, 5))],
                "image_name": f"{number:07d}",
            }
        )


def long_caption(rng: random.Random) -> str:
    """About 400 to 1,200 characters."""
    sentences = (" ".join(map(rng.choice, (_SUBJECTS, _PLACES, _LIGHTS))) for _ in range(rng.randint(6, 18)))
    return ". ".join(sentences) + "."
