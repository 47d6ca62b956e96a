"""Lightning, with validation. Started again, it resumes at the next unseen batch:

python examples/train_lightning.py SOURCE --devices 2
"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from tiny_model import TinyDenoiser

from torch_i1 import I1Dataset, I1Loader


class Denoising(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = TinyDenoiser()

    def training_step(self, batch):
        return self.model(batch["image"], batch["caption"])

    def validation_step(self, batch):
        loss = self.model(batch["image"], batch["caption"])
        self.log("validation_loss", loss, batch_size=len(batch["caption"]), sync_dist=True, prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=3e-3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="local, uncompressed shards")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--save-every", type=int, default=10)
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
    args = parser.parse_args()

    # The loaders find their ranks later, once Lightning has started its processes.
    train = I1Loader(I1Dataset(args.source, split="train[:90%]", batch_size=8, crop="random", flip=True))
    validation = I1Loader(I1Dataset(args.source, split="train[90%:]", batch_size=8, shuffle=False))

    saver = ModelCheckpoint(args.checkpoints, "last", every_n_train_steps=args.save_every, enable_version_counter=False)
    trainer = lightning.Trainer(max_epochs=args.epochs, devices=args.devices, callbacks=[saver], logger=False)
    last = args.checkpoints / "last.ckpt"
    with train, validation:
        trainer.fit(Denoising(), train, validation, ckpt_path=last if last.exists() else None)
    trainer.print(f"step {trainer.global_step}: this rank has trained on {train.stats().records} images in this run")


if __name__ == "__main__":
    main()
