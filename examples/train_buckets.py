"""Train at several aspect ratios. Stop it at any time, and start it again on other ranks or at another --size:

torchrun --nproc-per-node=2 examples/train_buckets.py SOURCE

SOURCE needs pictures that are not yet cropped, as `torch-i1 pack --no-crop` leaves them.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from torch_i1 import Buckets, I1Dataset, I1Loader

PATCH, WIDTH = 8, 32


class PatchDenoiser(nn.Module):
    """Takes images of any shape. Like SDXL, it is told each picture's original size and where it was cropped."""

    def __init__(self):
        super().__init__()
        self.condition = nn.Linear(4, WIDTH)
        self.encode = nn.Conv2d(3, WIDTH, PATCH, stride=PATCH)
        self.decode = nn.ConvTranspose2d(WIDTH, 3, PATCH, stride=PATCH)

    def forward(self, images, original_size, crop_offset):
        geometry = self.condition(torch.cat([original_size, crop_offset], dim=1).float().log1p() / 10)
        features = self.encode(images + torch.randn_like(images)) + geometry[:, :, None, None]
        return functional.mse_loss(self.decode(functional.silu(features)), images)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--size", type=int, default=256, help="each shape has about the area of this square")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save-every", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=8, help="on each rank")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    args = parser.parse_args()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    buckets = Buckets(step=2 * PATCH)
    dataset = I1Dataset(
        args.source, size=args.size, buckets=buckets, crop="random", batch_size=args.batch_size, repeat=True
    )
    loader = I1Loader(dataset, device=device)
    model = DistributedDataParallel(PatchDenoiser().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    done = 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location=device)
        model.module.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["data"])
        done = saved["step"]

    with loader:
        for step, batch in zip(range(done + 1, args.steps + 1), loader, strict=False):
            loss = model(batch["image"], batch["original_size"], batch["crop_offset"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % args.save_every == 0:
                height, width = batch["image"].shape[-2:]  # The same on every rank.
                line = f"step {step}, rank {dist.get_rank()}: {width} x {height}, from {batch['name'][0]}"
                print(f"{line}; loss {loss.item():.3f}\n", end="", flush=True)
                if dist.get_rank() == 0:  # With buckets, any rank's state is the whole job's.
                    saved = {"model": model.module.state_dict(), "optimizer": optimizer.state_dict()}
                    partial = args.checkpoint.with_suffix(".partial")
                    torch.save({**saved, "data": loader.state_dict(), "step": step}, partial)
                    partial.replace(args.checkpoint)
    del model  # If the model outlives the process group, freeing it can deadlock Gloo.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
