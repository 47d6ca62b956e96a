import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from tests.align.oracle import drawing, region_shift
from torch_i1.align import RegionJob, ResidentAlignment
from torch_i1.errors import ConfigError

FRAME = (np.random.default_rng(0).random((60, 80)) < 0.03).astype(np.uint8)


def job(target="a", guide="b", **options):
    return RegionJob(target=target, guide=guide, **{"top": 20, "left": 20, "height": 9, "width": 9, **options})


def random_span(rng, extent):
    """Half of them touch an edge."""
    start = 0 if rng.random() < 0.3 else rng.integers(extent)
    return start, extent - start if rng.random() < 0.3 else rng.integers(1, extent - start + 1)


def test_mixed_jobs_equal_brute_force_in_every_bit(engine):
    rng = np.random.default_rng(1)
    for case in range(24):
        shape = tuple(rng.integers(3, 100, 2) if case % 3 else rng.integers(3, 20, 2))
        frames = [drawing(rng, shape) for _ in range(3)]
        frames.append(np.roll(frames[0], rng.integers(-4, 5, 2), (0, 1)))
        wides = [None, drawing(rng, shape), None, None]
        options = {
            "context": int(rng.choice([0, 3, 24])),
            "max_window": int(rng.choice([384, 40, 17])),
            "motion_penalty": float(rng.choice([0, 0.003])),
        }
        jobs = []
        for _ in range(9):
            (top, height), (left, width) = (random_span(rng, extent) for extent in shape)
            margin = rng.choice([0, 1, 4, 9] if case % 3 else [5, 19, 48])
            target, guide = rng.integers(4, size=2).tolist()
            jobs.append(job(target, guide, top=top, left=left, height=height, width=width, margin=margin))

        with engine.resident(work_bytes=int(rng.choice([100_000, 1 << 28])), **options) as resident:
            for key, frame in enumerate(frames):
                resident.upload(key, frame, wide=wides[key])
            found = resident.search(jobs)
        expected = [region_shift(frames[j.guide], frames[j.target], j, wide=wides[j.guide], **options) for j in jobs]
        assert_array_equal(found.host, expected, f"case {case}: {shape}, {options}")
        assert found.device.device.type == engine.device
        assert_array_equal(found.device.cpu(), found.host)


def test_regions_follow_their_own_motion_and_step_rises_past_384(engine):
    before = (np.random.default_rng(2).random((500, 900)) < 0.02).astype(np.uint8)
    after = np.hstack([np.roll(before[:, :450], (5, -7), (0, 1)), np.roll(before[:, 450:], (-11, 3), (0, 1))])
    # With 24 pixels of context and a margin of 12 on each side, 312 pixels make a window of 384.
    boxes = [(100, 100, 40, 40), (300, 700, 60, 30), (60, 60, 312, 50), (60, 60, 313, 50)]
    jobs = [job(top=t, left=x, height=h, width=w, margin=12) for t, x, h, w in boxes]
    with engine.resident() as resident:
        resident.upload("a", before)
        resident.upload("b", after)
        rows = resident.search(jobs).host
    assert rows[:3, :3].tolist() == [[5, -7, 1], [-11, 3, 1], [5, -7, 1]]
    assert rows[3, :2].tolist() == [4, -6]
    assert_array_equal(rows, [region_shift(after, before, j) for j in jobs])


def test_a_frame_is_uploaded_once_and_16_bytes_a_job_come_back(engine):
    resident = engine.resident()
    for _ in range(3):
        resident.upload("a", FRAME)
        resident.upload("b", torch.from_numpy(FRAME))
        resident.search(job(margin=margin) for margin in (1, 2, 30))
    assert resident.search([]).host.shape == (0, 4)
    assert (resident.uploads, resident.returned_bytes, resident.resident_bytes) == (2, 9 * 16, 2 * 60 * 80)


def test_the_least_recently_used_of_twelve_frames_goes_first():
    resident = ResidentAlignment("cpu")
    for key in range(12):
        resident.upload(key, FRAME)
    resident.search([job(0, 2)])
    resident.upload(1, FRAME)
    resident.upload(12, FRAME)
    assert [key for key in range(13) if key not in resident] == [3]
    with pytest.raises(ConfigError, match=r"Frame 3 is not on the device.*raise max_frames"):
        resident.search([job(3, 2)])


def test_frames_stay_within_max_bytes_and_a_refused_one_pushes_nothing_out():
    resident = ResidentAlignment("cpu", max_bytes=3 * FRAME.size)
    resident.upload("a", FRAME)
    resident.upload("b", FRAME.astype(np.float64))
    resident.upload("c", FRAME, wide=FRAME)
    with pytest.raises(ConfigError, match="needs 19,200 bytes"):
        resident.upload("d", np.tile(FRAME, (2, 2)))
    with pytest.raises(ConfigError, match="Frame 'b' holds a NaN"):
        resident.upload("b", np.full((60, 80), np.nan), replace=True)
    assert [key for key in "abcd" if key in resident] == ["b", "c"]
    assert (resident.resident_bytes, resident.uploads) == (3 * FRAME.size, 3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: torch.from_numpy(frame).bool(),
        lambda frame: torch.from_numpy(frame).bfloat16().requires_grad_(),
        lambda frame: np.stack([frame * 0, frame * 0, frame]).astype(">i4"),
        lambda frame: np.broadcast_to(frame[::-1].copy()[::-1], (1, 60, 80)),
    ],
    ids=["bool", "bfloat16", "big-endian-colour", "read-only-reversed"],
)
def test_frames_of_any_type_are_copied(convert):
    resident, moved = ResidentAlignment("cpu"), convert(np.roll(FRAME, 2, 0))
    resident.upload("a", FRAME)
    resident.upload("b", moved)
    if isinstance(moved, torch.Tensor):
        moved.detach().zero_()
    assert resident.search([job()]).host[0, :2].tolist() == [2, 0]


def test_replace_puts_new_pixels_under_a_key():
    resident = ResidentAlignment("cpu")
    resident.upload("a", FRAME)
    resident.upload("b", FRAME)
    with pytest.raises(ConfigError, match="pass replace=True"):
        resident.upload("b", FRAME[:50])
    resident.upload("b", np.roll(FRAME, 3, 1), replace=True)
    assert (resident.search([job()]).host[0, :2].tolist(), resident.uploads) == ([0, 3], 3)


def test_close_frees_the_frames_and_keeps_the_rows(engine):
    with engine.resident() as resident:
        resident.upload("a", FRAME)
        found = resident.search([job(guide="a")])
    resident.close()
    assert resident.resident_bytes == 0
    assert found.device[0, :3].tolist() == [0, 0, 1]
    with pytest.raises(ConfigError, match="closed"):
        resident.upload("a", FRAME)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda r: r.search([job(guide="a", top=52)]), "leaves the 60 x 80 frame"),
        (lambda r: r.search([job(guide="small")]), "60 x 80 and 50 x 80"),
        (lambda r: r.search([("a", "a")]), "must be a RegionJob, not tuple"),
        (lambda r: job(left=-1), "left must be an integer of at least 0"),
        (lambda r: job(width=0), "width must be an integer of at least 1"),
        (lambda r: r.upload("x", np.zeros((60, 80, 3))), r"must be \(H, W\)"),
        (lambda r: r.upload("x", [[0]]), "not list"),
        (lambda r: r.upload("x", FRAME, wide=FRAME[:5]), "wide must have the size"),
        (lambda r: ResidentAlignment("gpu"), "device='gpu' cannot be used"),
        (lambda r: ResidentAlignment("cpu", backend="cupy"), "needs a CUDA device"),
        (lambda r: ResidentAlignment("cpu", max_frames=0), "max_frames must be"),
    ],
)
def test_bad_arguments_are_named(action, message):
    resident = ResidentAlignment("cpu")
    resident.upload("a", FRAME)
    resident.upload("small", FRAME[:50])
    with pytest.raises(ConfigError, match=message):
        action(resident)
