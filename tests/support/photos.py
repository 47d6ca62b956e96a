"""Crops of real photographs, for tests and benchmarks whose results depend on how images compress.

The photographs come with scikit-image and are in the public domain or CC0: the astronaut and the Hubble deep
field by NASA, the rocket by SpaceX, the coffee by Rachel Michetti and the cat by Stefan van der Walt.
"""

import random
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from PIL import Image

# Each file, and how often it is drawn.
_WEIGHTS = {
    "astronaut.png": 3,
    "chelsea.png": 2,
    "coffee.png": 3,
    "hubble_deep_field.jpg": 1,
    "rocket.jpg": 2,
}
# Every photograph is at least this large. Larger images are tiled, because upscaled ones compress too well.
_TILE = 256


@cache
def _photograph(name: str) -> Image.Image:
    with (files("skimage") / "data" / name).open("rb") as file:
        return Image.open(file).convert("RGB")


def _tile(rng: random.Random, side: int) -> Image.Image:
    photo = _photograph(rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))[0])
    left, top = rng.randint(0, photo.width - side), rng.randint(0, photo.height - side)
    tile = photo.crop((left, top, left + side, top + side))
    return tile.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else tile


def photo_crops(count: int, size: int, seed: int = 0) -> Iterator[Image.Image]:
    """``count`` square RGB images. As Pillow's default PNG they average about 1.6 bytes a pixel."""
    rng = random.Random(seed)
    side = min(size, _TILE)
    for _ in range(count):
        image = Image.new("RGB", (size, size))
        for top in range(0, size, side):
            for left in range(0, size, side):
                image.paste(_tile(rng, side), (left, top))
        yield image
