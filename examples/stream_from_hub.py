"""Train on a Hugging Face dataset without downloading it. Started again, it carries on:

python examples/stream_from_hub.py zlab-princeton/i1-gptedit-tfrecord
"""

import argparse
import itertools
from pathlib import Path

import torch
from tiny_model import TinyDenoiser

from torch_i1 import I1Dataset, I1Loader


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="org/name, org/name@revision, or hf://datasets/org/name/folder")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    args = parser.parse_args()

    # A private or gated repository needs `hf auth login`, or HF_TOKEN.
    loader = I1Loader(I1Dataset(args.repository, batch_size=16, repeat=True))
    model = TinyDenoiser()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    parts = {"model": model, "optimizer": optimizer, "data": loader}
    if args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint).items():
            parts[name].load_state_dict(state)

    with loader:
        for batch in itertools.islice(loader, args.steps):
            loss = model(batch["image"], batch["caption"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"began with {batch['name'][0]}; loss {loss.item():.3f}")
    torch.save({name: part.state_dict() for name, part in parts.items()}, args.checkpoint)

    stats = loader.stats()
    print(f"{stats.records} images, {stats.bytes / 1e6:.1f} MB fetched, {stats.retries} retries")


if __name__ == "__main__":
    main()
