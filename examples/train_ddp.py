"""DDP with checkpoints. Stop it at any time, and start it again on any number of ranks:

torchrun --nproc-per-node=2 examples/train_ddp.py SOURCE
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from tiny_model import TinyDenoiser
from torch.nn.parallel import DistributedDataParallel

from torch_i1 import I1Dataset, I1Loader


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save-every", type=int, default=10)
    parser.add_argument("--global-batch", type=int, default=24)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    args = parser.parse_args()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    if args.global_batch % dist.get_world_size():
        parser.error(f"--global-batch must be a multiple of the {dist.get_world_size()} ranks")

    dataset = I1Dataset(args.source, batch_size=args.global_batch // dist.get_world_size(), repeat=True)
    loader = I1Loader(dataset, device=device)
    model = DistributedDataParallel(TinyDenoiser().to(device))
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
            loss = model(batch["image"], batch["caption"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % args.save_every == 0:
                data = loader.gather_state()  # On every rank.
                if dist.get_rank() == 0:
                    saved = {"model": model.module.state_dict(), "optimizer": optimizer.state_dict()}
                    partial = args.checkpoint.with_suffix(".partial")
                    torch.save({**saved, "data": data, "step": step}, partial)
                    partial.replace(args.checkpoint)
                    print(f"step {step}: began with {batch['name'][0]}; loss {loss.item():.3f}")
    del model  # If the model outlives the process group, freeing it can deadlock Gloo.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
