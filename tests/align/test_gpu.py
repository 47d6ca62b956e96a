"""What only a real GPU can show. The `engine` tests add the oracle."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from tests.align.oracle import best_shift, rows_of
from tests.align.pairs import shifted_pairs, textures
from tests.align.streams import STALL_CYCLES, no_sync
from torch_i1.align import Align, RegionJob, ResidentAlignment, align_batch, estimate_shift
from torch_i1.errors import ConfigError

pytestmark = pytest.mark.gpu


def drawings(count, size=96, seed=0):
    guide, target, shift = shifted_pairs(textures(), count, size=size, reach=9, seed=seed)
    return (guide > 200).to(torch.uint8), (target > 200).to(torch.uint8), shift


@pytest.mark.parametrize("backend", ["cupy", "torch"])
@pytest.mark.parametrize("method", ["phase", "lines"])
def test_a_batch_is_queued_on_a_busy_side_stream_without_waiting(gpu, backend, method):
    guide, target, shift = drawings(12)
    guide, source = guide.to(gpu), target.to(gpu)
    align, side = Align(method=method, backend=backend, work_bytes=4 << 20), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        target = torch.zeros_like(source)
        # The first round loads kernels and makes plans; holding a result makes the allocators grow.
        for _ in range(2):
            torch.cuda._sleep(STALL_CYCLES)
            aligned = align_batch({"image": guide, "edited": target}, align)
        side.synchronize()
        torch.cuda._sleep(STALL_CYCLES)
        stalled = side.record_event()
        target.copy_(source)
        with no_sync():
            aligned = align_batch({"image": guide, "edited": target}, align)
        # Torch's debug mode cannot see CuPy's calls; this can.
        assert not stalled.query()
        assert torch.equal(aligned["shift"].cpu(), shift)


def test_two_streams_at_once_equal_brute_force_while_torch_reuses_their_inputs(gpu):
    batches = [[images[:, 0] for images in drawings(4, seed=seed)[:2]] for seed in range(2)]
    streams, found = [torch.cuda.Stream(), torch.cuda.Stream()], []
    for turn in range(20):
        with torch.cuda.stream(streams[turn % 2]):
            pair = [images.pin_memory().to(gpu, non_blocking=True) for images in batches[turn % 2]]
            torch.cuda._sleep(STALL_CYCLES // 100)
            found.append(estimate_shift(*pair, method="lines", max_shift=10, backend="cupy"))
            del pair
            torch.ones(batches[0][0].shape, dtype=torch.uint8, device=gpu)
    torch.cuda.synchronize()
    expected = [[best_shift(*pair, 10) for pair in zip(*batch, strict=True)] for batch in batches]
    for turn, estimate in enumerate(found):
        assert_array_equal(rows_of(values.cpu() for values in estimate), expected[turn % 2])


def test_cupys_process_wide_state_is_untouched(gpu):
    import cupy

    def state():
        pool, plans = cupy.get_default_memory_pool(), cupy.fft.config.get_plan_cache()
        return (
            cupy.cuda.get_allocator(),
            cupy.cuda.get_current_stream().ptr,
            pool.total_bytes(),
            plans.get_curr_size(),
        )

    before = state()
    guide, target, _ = drawings(3, size=71)
    with torch.cuda.stream(torch.cuda.Stream()):
        estimate_shift(guide.to(gpu), target.to(gpu), backend="cupy")
    torch.cuda.synchronize()
    assert state() == before


def test_tensors_on_another_gpu_than_the_current_one(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    other = torch.device("cuda", (gpu.index + 1) % torch.cuda.device_count())
    guide, target, shift = drawings(3)
    found = estimate_shift(guide.to(other), target.to(other), backend="cupy")
    assert (found.shift.device, torch.cuda.current_device()) == (other, gpu.index)
    assert torch.equal(found.shift.round().cpu(), shift)


def test_mixed_devices_are_refused(gpu):
    guide, target, _ = drawings(1)
    with pytest.raises(ConfigError, match="guide is on cpu and target is on cuda"):
        estimate_shift(guide, target.to(gpu))


def test_resident_frames_cross_streams_and_close_returns_the_memory(gpu):
    guide, target, shift = drawings(1, size=300)
    held = torch.cuda.memory_allocated()
    with ResidentAlignment(gpu, backend="cupy") as resident:
        with torch.cuda.stream(torch.cuda.Stream()):
            resident.upload("guide", guide[0].to(gpu))
            resident.upload("target", target[0].numpy())
        job = RegionJob(target="target", guide="guide", top=90, left=90, height=99, width=99)
        assert_array_equal(resident.search([job] * 40).host[:, :2], np.tile(shift, (40, 1)))
        pool = resident._backend._workspace._pool
        assert pool.total_bytes() > 0
    assert pool.total_bytes() == 0
    assert torch.cuda.memory_allocated() <= held
