"""How the CuPy back end uses CuPy. The `engine` tests check its results."""

import configparser
import importlib.util
import itertools
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.align.pairs import shifted_pairs, textures
from tests.align.regions import fresh_jobs
from torch_i1.align import RegionJob, ResidentAlignment, backends, defaults, estimate_shift, kernels
from torch_i1.align.algorithm import Axis, Chunk, Pairs, send
from torch_i1.errors import ConfigError

GUIDE, TARGET, SHIFT = shifted_pairs(textures(), 16, size=52, reach=8)


def search(count=8, **options):
    return estimate_shift(GUIDE[:count], TARGET[:count], max_shift=8, **options).shift.round()


@pytest.fixture
def warm(shim):
    """The shim, once the back end has checked that CuPy works."""
    search(0)
    shim.queued.clear()
    shim.plans.clear()
    return shim


@pytest.mark.parametrize(("method", "picking"), [("phase", ["scan_phase", "pick_phase"]), ("lines", ["pick_lines"])])
def test_it_is_the_default_and_a_batch_is_a_few_kernels_around_two_ffts(warm, method, picking):
    search(method=method)  # 52 pixels and a shift of 8 need 60
    assert warm.queued == [f"pack_{method}", f"pack_{method}", "R2C", f"cross_{method}", "C2R", *picking]
    assert warm.plans == [("R2C", 16, 60, 60, torch.float32), ("C2R", 8, 60, 60, torch.float32)]


def test_a_repeated_phase_search_copies_nothing_to_the_device_but_once_for_each_stream(warm, monkeypatch):
    sent, cupy_backend = [], sys.modules["torch_i1.align.cupy_backend"]
    monkeypatch.setattr(cupy_backend, "send", lambda *call: sent.append(warm.torch_stream) or send(*call))
    for warm.torch_stream in (0, 0x5000, 0, 0x6000, 0x5000):
        assert torch.equal(search(), SHIFT[:8])
    assert sent == [0, 0x5000, 0x6000]


def test_cupys_stream_and_device_are_put_back_even_after_an_error(warm, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(warm, "_empty", lambda shape, dtype: 1 / 0)
        search()
    assert (warm.entered.stream, warm.entered.device, warm.entered.torch_device) == (None,) * 3
    assert torch.equal(search(), SHIFT[:8])


@pytest.mark.parametrize("method", ["phase", "lines"])
def test_a_large_batch_runs_in_chunks_within_work_bytes_and_keeps_no_buffer(warm, method):
    search(16, work_bytes=500_000, method=method)
    assert warm.queued.count(f"pick_{method}") == 4
    assert 250_000 < warm.peak_bytes <= 500_000
    assert warm.held_bytes() == 0


@pytest.mark.parametrize(("size", "reach"), [((8, 10), (3, 0)), ((36, 32), (17, 5)), ((70, 300), (40, 149))])
def test_the_peak_and_its_rival_are_those_of_brute_force_wherever_they_lie(warm, monkeypatch, size, reach):
    """Tables of few values have ties, and peaks at every edge of a strip and of the table."""
    rng, cupy_backend = np.random.default_rng(0), sys.modules["torch_i1.align.cupy_backend"]
    tables = rng.integers(-2, 3, (24, *size)).astype(np.float32)
    for table in tables:
        y, x = (rng.integers(-far, far + 1) for far in reach)
        for _ in range(3):
            table[(y + rng.integers(-2, 3)) % size[0], (x + rng.integers(-2, 3)) % size[1]] = rng.integers(3, 7)
    monkeypatch.setattr(cupy_backend, "_tables", lambda products, size: torch.from_numpy(tables))
    images = torch.zeros((24, 1, *size))
    y, x = (Axis(0, 0, extent, 0, far) for extent, far in zip(size, reach, strict=True))
    chunk = Chunk([Pairs(images, images, None, y, x, 1)], size, torch.float32)
    rows = cupy_backend.CupyBackend(images.device).search(chunk, None)

    for (dy, dx, score, gap), table in zip(rows.tolist(), abs(tables), strict=True):
        shifts = list(itertools.product(*(range(-far, far + 1) for far in reach)))
        best = max(shifts, key=lambda shift: table[shift])
        around = np.roll(table, (2 - best[0], 2 - best[1]), (0, 1))
        around[:5, :5] *= around[:5, :5] > table[best]
        assert abs(dy - best[0]) <= 0.5 and abs(dx - best[1]) <= 0.5
        assert (score, gap) == (table[best], max(table[best] - around.max(), 0))


def test_threads_search_at_once(warm):
    with ThreadPoolExecutor(3) as threads:
        assert all(torch.equal(found, SHIFT[:4]) for found in threads.map(search, [4] * 9))


def test_fresh_region_jobs_need_the_same_few_plans(shim, monkeypatch):
    """Only the plans matter here, so no chunk is really searched."""
    plans, rng = set(), np.random.default_rng(0)

    def note(chunk, rule):
        plans.add((chunk.targets, chunk.size, chunk.dtype))
        assert chunk.work_bytes <= defaults.WORK_BYTES
        return torch.zeros(chunk.targets, 4)

    with ResidentAlignment("cpu") as resident:
        monkeypatch.setattr(resident._backend, "search", note)
        resident.upload(0, torch.ones(1080, 1920))
        for count in (128, 1, 7, 33, 90, 200, 2, 64):
            resident.search(fresh_jobs(rng, count, (1080, 1920), target=0, guide=0))
    assert 3 <= len(plans) <= 5


def test_a_thin_window_is_not_padded_to_a_huge_square(warm):
    with ResidentAlignment("cpu", max_window=2000, context=0, work_bytes=1) as resident:
        warm.plans.clear()
        resident.upload(0, torch.ones(20, 600))
        resident.search([RegionJob(target=0, guide=0, top=0, left=0, height=20, width=600, margin=2)])
    assert {plan[2:4] for plan in warm.plans} == {(512, 1024)}


def test_capture_in_a_cuda_graph_is_refused_before_cupy_is_blamed(monkeypatch, caplog):
    class OnCuda(torch.Tensor):
        device = torch.device("cuda", 0)

    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    images = GUIDE.as_subclass(OnCuda)
    with pytest.raises(ConfigError, match="cannot be captured in a CUDA graph"):
        estimate_shift(images, images)
    assert not caplog.records
    assert torch.equal(search(), SHIFT[:8])


def test_a_tensor_without_memory_never_reaches_a_kernel(warm):
    nothing = torch._efficientzerotensor((1, 3, 16, 16))
    with pytest.raises(ConfigError, match="has no memory of its own"):
        estimate_shift(nothing, nothing)
    assert not warm.queued


def no_driver(index):
    raise RuntimeError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda cupy: setattr(cupy.cuda, "Device", no_driver), "cudaErrorInsufficientDriver"),
        (lambda cupy: setattr(cupy, "__version__", "13.6.0"), "version 13.6.0 is older than 14"),
    ],
    ids=["no-driver", "old"],
)
def test_a_cupy_that_imports_but_cannot_run_warns_once_and_says_why(shim, caplog, damage, message):
    damage(sys.modules["cupy"])
    with caplog.at_level(logging.WARNING, "torch_i1"):
        assert torch.equal(search(), SHIFT[:8]) and torch.equal(search(), SHIFT[:8])
    assert [message in record.getMessage() for record in caplog.records] == [True]
    with pytest.raises(ConfigError, match=message):
        search(backend="cupy")


@pytest.mark.parametrize(("cuda", "extra"), [("12.8", "cuda12"), ("13.0", "cuda13")])
def test_a_missing_cupy_names_the_extra_that_matches_torch(shim, monkeypatch, cuda, extra):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert torch.equal(search(), SHIFT[:8])
    with pytest.raises(ConfigError, match=f"CuPy is not installed; install torch_i1's {extra} extra"):
        search(backend="cupy")
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    assert f"cupy-{extra}x" in setup["options.extras_require"][extra]


def test_rocm_gets_the_torch_back_end(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    with pytest.raises(ConfigError, match="ROCm"):
        backends.choose_backend("cupy", torch.device("cuda", 0))


@pytest.mark.skipif(importlib.util.find_spec("cupy") is None, reason="needs CuPy to be installed")
def test_the_real_cupy_has_what_the_shim_stands_in_for():
    import cupy

    importlib.import_module("torch_i1.align.cupy_backend")
    assert callable(cupy.cuda.Device) and callable(cupy.cuda.Stream.from_external)
    assert cupy.RawModule(code=kernels.source(), options=kernels.options(double=False)).get_function
