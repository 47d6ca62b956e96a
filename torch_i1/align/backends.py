"""Which back end serves a device."""

import functools
import importlib.util
import logging
from typing import Literal, Protocol

import torch
from torch import Tensor

from torch_i1.align.algorithm import Chunk, LineRule
from torch_i1.align.cells import Fit
from torch_i1.align.pyramid import Level
from torch_i1.align.torch_backend import TorchBackend
from torch_i1.errors import ConfigError

BackendName = Literal["auto", "cupy", "torch"]

logger = logging.getLogger("torch_i1")


class Backend(Protocol):
    def chunk_bytes(self, rule: LineRule | None, work_bytes: int) -> int:
        """How much of the allowed working memory one chunk should take."""

    def search(self, chunk: Chunk, rule: LineRule | None) -> Tensor:
        """Rows of (dy, dx, score, gap) by the lines rule, or by phase if there is none."""

    def refine(self, level: Level, fit: Fit, steps: int) -> Fit:
        """The fit after some steps on a level, as ``cells.py`` describes them."""


def choose_backend(name: BackendName, device: torch.device) -> Backend:
    """Where CuPy cannot serve, ``"cupy"`` raises the reason. ``"auto"`` warns once, if it is installed but broken."""
    if name == "torch":
        return TorchBackend(device)
    obstacle = _wrong_device(device) or _cupy_fault(device)
    if obstacle is None:
        from torch_i1.align.cupy_backend import CupyBackend

        return CupyBackend(device)
    if name == "cupy":
        raise ConfigError(f'backend="cupy" cannot run: {obstacle}. backend="torch" gives the same results.')
    return TorchBackend(device)


def _wrong_device(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"the images are on {device}, and it needs a CUDA device"
    return "this is a ROCm build of torch, and it needs NVIDIA's CUDA" if torch.version.hip else None


@functools.cache
def _cupy_fault(device: torch.device) -> str | None:
    extra = f"cuda{(torch.version.cuda or '12').partition('.')[0]}"
    advice = f"install torch_i1's {extra} extra, which matches this build of torch"
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed; {advice}"
    try:
        import cupy

        if int(cupy.__version__.partition(".")[0]) < 14:
            raise ImportError(f"version {cupy.__version__} is older than 14")
        from torch_i1.align.cupy_backend import CupyBackend

        CupyBackend(device).check()
    except Exception as error:  # CuPy imports without a GPU, and then fails in many ways.
        fault = f"CuPy does not work on {device} ({type(error).__name__}: {error}); {advice}"
        logger.warning("Alignment cannot use its CuPy back end: %s.", fault)
        return fault
    return None
