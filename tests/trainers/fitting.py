"""A Lightning model that notes what it is given, for tests on one process and on two."""

import itertools
from pathlib import Path
from typing import NamedTuple

import lightning
import torch

from tests.support.data import rows
from torch_i1 import I1Loader


class Recorder(lightning.LightningModule):
    def __init__(self, *, estimate=False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.estimate = estimate
        self.trained, self.epochs, self.validations = [], [], []

    def training_step(self, batch):
        self.trained.append(rows(batch if isinstance(batch, list) else [batch]))
        self.epochs.append(self.current_epoch)
        return self.weight.sum()

    def on_validation_start(self):
        self.validations.append([])

    def validation_step(self, batch):
        self.validations[-1].append(rows([batch]))

    def configure_optimizers(self):
        if self.estimate:  # As schedulers do. It makes Lightning begin the loop before it restores its own state.
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def by_epoch(self):
        pairs = itertools.groupby(zip(self.epochs, self.trained, strict=True), lambda pair: pair[0])
        return [[batch for _, batch in group] for _, group in pairs]


class Saved(NamedTuple):
    hook: str
    step: int
    path: str


class SaveEverywhere(lightning.Callback):
    """Saves in each hook that ModelCheckpoint saves in, and once the fit has ended."""

    def __init__(self, folder):
        self.folder, self.saved = Path(folder), []

    def save(self, trainer, hook):
        path = self.folder / f"{len(self.saved)}.ckpt"
        trainer.save_checkpoint(path, weights_only=False)
        self.saved.append(Saved(hook, trainer.global_step, str(path)))

    def on_train_batch_end(self, trainer, *_):
        self.save(trainer, "batch")

    def on_validation_end(self, trainer, _):
        if not trainer.sanity_checking:
            self.save(trainer, "validation")

    def on_train_epoch_end(self, trainer, _):
        self.save(trainer, "epoch")


def make_trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return lightning.Trainer(**{"accelerator": "cpu", "enable_model_summary": False, **quiet, **options})


def fit(loader, validation=None, *, model=None, resume=None, **options):
    model = Recorder() if model is None else model
    try:
        make_trainer(**options).fit(model, loader, validation, ckpt_path=resume)
    finally:
        for each in [*(loader if isinstance(loader, list) else [loader]), validation]:
            if isinstance(each, I1Loader):
                each.close()
    return model


def fit_and_resume(new_loader, scratch, *, until, new_validation=lambda: None, estimate=False, **options):
    """The model of an uninterrupted fit, and what is trained on after each checkpoint of its first `until` steps."""
    saver = SaveEverywhere(scratch)
    whole = fit(new_loader(), new_validation(), model=Recorder(estimate=estimate), callbacks=[saver], **options)
    rests = {
        saved: fit(new_loader(), new_validation(), model=Recorder(estimate=estimate), resume=saved.path, **options)
        for saved in saver.saved
        if saved.step <= until
    }
    return whole, {saved: model.trained for saved, model in rests.items()}
