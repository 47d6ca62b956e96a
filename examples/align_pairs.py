"""Align edited photographs with their originals, and draw them before and after.

    python examples/align_pairs.py [--output alignment.jpg] [PHOTO ...]

With no photographs it takes three from scikit-image (the bench extra): NASA's astronaut, Rachel Michetti's
coffee and Stefan van der Walt's cat, all in the public domain or CC0.
"""

import argparse
import importlib.util
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from torch_i1.align import Align, align_batch

SIZE, BORDER, CAPTION, GUTTER = 256, 20, 24, 4


def recolour(picture):
    return Image.merge("RGB", picture.split()[::-1])


def cover(picture):
    ImageDraw.Draw(picture).rectangle((140, 130, 235, 225), fill="teal")
    return picture


def blur(picture):
    return picture.filter(ImageFilter.GaussianBlur(2))


EDITS = [(recolour, (7, -12)), (cover, (-14, 9)), (blur, (10, 16))]


def make_pair(photo, edit, shift):
    scene = ImageOps.fit(photo, (SIZE + 2 * BORDER,) * 2)
    corners = (BORDER, BORDER), (BORDER + shift[0], BORDER + shift[1])
    guide, target = (scene.crop((left, top, left + SIZE, top + SIZE)) for top, left in corners)
    return guide, edit(target)


def to_batch(pictures, device):
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).to(device)


def to_pictures(images):
    return [Image.fromarray(image) for image in images.permute(0, 2, 3, 1).cpu().numpy()]


def overlay(guide, target):
    """Red from the guide and cyan from the target, so edges that are out of register get fringes."""
    return Image.merge("RGB", [guide.convert("L"), target.convert("L"), target.convert("L")])


def draw(rows):
    sheet = Image.new("RGB", (4 * (SIZE + GUTTER) - GUTTER, len(rows) * (SIZE + CAPTION)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for row, cells in enumerate(rows):
        for column, (title, picture) in enumerate(cells.items()):
            left, top = column * (SIZE + GUTTER), row * (SIZE + CAPTION)
            pen.text((left + 2, top + 4), title, fill="black", font=font)
            sheet.paste(picture, (left, top + CAPTION))
    return sheet


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", nargs="*", type=Path, metavar="PHOTO")
    parser.add_argument("--output", type=Path, default=Path("alignment.jpg"))
    arguments = parser.parse_args()
    paths = arguments.photos
    if not paths:
        if (skimage := importlib.util.find_spec("skimage")) is None:
            parser.error("name some photographs, or install scikit-image for its samples")
        folder = Path(skimage.origin).with_name("data")
        paths = [folder / name for name in ("astronaut.png", "coffee.png", "chelsea.png")]
    try:
        photos = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    except OSError as error:
        parser.error(str(error))
    pairs = [make_pair(photo, *EDITS[index % len(EDITS)]) for index, photo in enumerate(photos)]
    guides, targets = zip(*pairs, strict=True)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    batch = align_batch({"image": to_batch(guides, device), "edited": to_batch(targets, device)}, Align())

    rows = []
    for index, moved in enumerate(to_pictures(batch["edited"])):
        (dy, dx), gap = batch["shift"][index].tolist(), batch["align_gap"][index].item()
        result = f"shift ({dy:.0f}, {dx:.0f}), gap {gap:.2f}"
        print(f"{paths[index].name}: {result}")
        guide, target = pairs[index]
        before, after = overlay(guide, target), overlay(guide, moved)
        rows.append({"Guide": guide, "Edited": target, "Before": before, f"After: {result}": after})
    draw(rows).save(arguments.output, quality=50, optimize=True)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
