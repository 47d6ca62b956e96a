"""`engine` runs a test on each back end: torch, CuPy's under the CPU shim, and both on a GPU."""

import importlib.util
import shutil
import sys
from dataclasses import dataclass

import pytest
import torch

from tests.align.cupy_shim import Shim
from torch_i1.align import (
    ResidentAlignment,
    ShiftEstimate,
    TransformEstimate,
    backends,
    estimate_shift,
    estimate_transform,
    resident,
)


@dataclass
class Engine:
    device: str
    backend: str

    def estimate(self, guide, target, **options):
        """Takes and returns CPU tensors."""
        if options.get("wide") is not None:
            options["wide"] = options["wide"].to(self.device)
        found = estimate_shift(guide.to(self.device), target.to(self.device), backend=self.backend, **options)
        assert all(values.device.type == self.device and values.dtype == torch.float32 for values in found)
        return ShiftEstimate(*(values.cpu() for values in found))

    def transform(self, guide, target, **options):
        """The same for `estimate_transform`."""
        found = estimate_transform(guide.to(self.device), target.to(self.device), backend=self.backend, **options)
        assert all(values.device.type == self.device for values in found)
        return TransformEstimate(*(values.cpu() for values in found))

    def resident(self, **options):
        return ResidentAlignment(self.device, backend=self.backend, **options)


def _forget_backends():
    backends._cupy_fault.cache_clear()
    for name in ("cupy_backend", "workspace"):
        sys.modules.pop(f"torch_i1.align.{name}", None)


@pytest.fixture
def shim(monkeypatch):
    """Makes the CuPy back end serve CPU tensors."""
    if sys.platform != "linux" or shutil.which("g++") is None:
        pytest.skip("the CUDA shim needs Linux and g++")
    _forget_backends()
    shim = Shim()
    shim.install(monkeypatch)
    monkeypatch.setattr(backends, "_wrong_device", lambda device: None)
    monkeypatch.setattr(resident, "_plans_are_costly", lambda device: True)
    yield shim
    _forget_backends()


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch.device("cuda", torch.cuda.current_device())


@pytest.fixture
def gpu(cuda):
    if importlib.util.find_spec("cupy") is None:
        pytest.skip("needs CuPy: install the cuda12 or cuda13 extra")
    return cuda


_ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy-gpu", "torch-gpu")]


@pytest.fixture(params=["torch-cpu", "cupy-shim", *_ON_GPU])
def engine(request):
    backend, place = request.param.split("-")
    if place != "cpu":
        request.getfixturevalue(place)
    return Engine("cuda" if place == "gpu" else "cpu", backend)


@pytest.fixture(autouse=True)
def one_thread():
    """Small tensors gain nothing from threads, and lose a lot when other tests hold the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
