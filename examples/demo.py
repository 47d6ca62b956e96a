"""Train a tiny caption-conditioned model for a few steps: python examples/demo.py [SOURCE]

With no SOURCE, it first draws a small dataset of coloured shapes.
"""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
import time

import torch
from PIL import Image, ImageDraw
from tiny_model import TinyDenoiser
from torch.utils.data import DataLoader

from torch_i1 import DatasetWriter, I1Dataset, I1Error
from torch_i1.image import decoder_name

COLOURS = ("red", "green", "blue", "yellow", "purple", "orange", "white", "black")
SHAPES = ("ellipse", "rectangle")
BATCH_SIZE, WORKERS = 16, 2
REPORTS, STEPS_PER_REPORT = 5, 12


def write_shapes(folder):
    chance = random.Random(0)
    with DatasetWriter(folder, shards=4) as writer:
        for (colour, ground), shape in itertools.product(itertools.permutations(COLOURS, 2), SHAPES):
            image = Image.new("RGB", (256, 256), ground)
            box = [chance.randint(8, 88) for _ in "xy"] + [chance.randint(168, 248) for _ in "xy"]
            getattr(ImageDraw.Draw(image), shape)(box, fill=colour)
            captions = [f"{colour} {shape} on {ground}", f"a {ground} picture with one {colour} {shape} in it"]
            writer.write(image, captions, name=f"{colour}-{shape}-{ground}")
    print(f"Wrote {writer.num_records} pictures of shapes to {folder}")


def train(source):
    # The images cross from the workers as uint8, a quarter of the bytes of float32.
    dataset = I1Dataset(source, batch_size=BATCH_SIZE, repeat=True, dtype=torch.uint8)
    batches = iter(DataLoader(dataset, batch_size=None, num_workers=WORKERS))
    print(f"Decoder: {decoder_name()}")

    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is tiny, and the workers need the cores.
    model = TinyDenoiser()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    first = next(batches)
    print(f"A batch: {tuple(first['image'].shape)}, whose first caption is {first['caption'][0][:70]!r}")

    began = time.perf_counter()
    for report in range(1, REPORTS + 1):
        losses = []
        for batch in itertools.islice(batches, STEPS_PER_REPORT):
            loss = model(batch["image"], batch["caption"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"step {report * STEPS_PER_REPORT:3}  loss {statistics.mean(losses):.3f}")
    images = REPORTS * STEPS_PER_REPORT * BATCH_SIZE
    print(f"{images / (time.perf_counter() - began):,.0f} images/s through {WORKERS} workers, training included")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="a folder of shards, a glob, a URL or a Hub id")
    source = parser.parse_args().source
    sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal can show every caption.
    with tempfile.TemporaryDirectory(prefix="torch_i1-demo-") as folder:
        if source is None:
            write_shapes(folder)
        try:
            train(folder if source is None else source)
        except I1Error as error:
            sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
