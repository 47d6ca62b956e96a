"""accelerate, with checkpoints. Started again, it resumes at the next unseen batch:

accelerate launch examples/train_accelerate.py SOURCE
"""

import argparse
from pathlib import Path

import torch
from accelerate import Accelerator
from tiny_model import TinyDenoiser

from torch_i1 import I1Dataset, I1Loader


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="local, uncompressed shards")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--save-every", type=int, default=10)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint"))
    args = parser.parse_args()

    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    # The loader shards itself and moves its batches, so it needs no prepare().
    loader = I1Loader(I1Dataset(args.source, batch_size=8), device=accelerator.device)
    model = TinyDenoiser()
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=3e-3))
    accelerator.register_for_checkpointing(loader)
    if args.checkpoint.exists():
        accelerator.load_state(args.checkpoint)

    steps = 0
    with loader:
        while (epoch := loader.state_dict()["epoch"]) < args.epochs:
            images = 0
            for batch in loader:
                loss = model(batch["image"], batch["caption"])
                optimizer.zero_grad()
                accelerator.backward(loss)
                optimizer.step()
                images += len(batch["caption"])
                steps += 1
                if steps % args.save_every == 0:
                    accelerator.save_state(args.checkpoint)  # On every process.
            accelerator.print(f"epoch {epoch}: {images} images on this rank; loss {loss.item():.3f}")
    accelerator.end_training()


if __name__ == "__main__":
    main()
