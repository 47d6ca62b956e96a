"""Train from a plain DataLoader: python examples/plain_dataloader.py SOURCE"""

import argparse

import torch
from tiny_model import TinyDenoiser
from torch.utils.data import DataLoader

from torch_i1 import I1Dataset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    dataset = I1Dataset(args.source, size=256, crop="random", flip=True)
    loader = DataLoader(dataset, batch_size=16, num_workers=2, persistent_workers=True)
    model = TinyDenoiser()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    for epoch in range(args.epochs):
        dataset.set_epoch(epoch)  # Without this, every epoch has the same order, crops and captions.
        names = []
        for batch in loader:
            loss = model(batch["image"], batch["caption"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            names += batch["name"]
        print(f"epoch {epoch}: {len(names)} images, beginning with {', '.join(names[:3])}; loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
