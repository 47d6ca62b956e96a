"""``ResidentAlignment``: many region searches over a few frames that stay on the device."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torch_i1.align import defaults
from torch_i1.align.algorithm import Axis, Chunk, LineRule, Pairs, bucket_size, chunk_slices, send
from torch_i1.align.backends import BackendName, choose_backend
from torch_i1.align.frames import FrameCache, Pixels, frame_shape
from torch_i1.align.inputs import check_common, refuse_capture
from torch_i1.base import checks
from torch_i1.errors import ConfigError

# On CUDA, every chunk of one size has this many jobs, or as many as fit. With these sides, whatever jobs come need the
# same few FFT plans.
_PADDED_JOBS = 16
_LEAST_SQUARE, _MOST_SQUARE = 128, 512


@dataclass(frozen=True, kw_only=True)
class RegionJob:
    """Where did this rectangle of frame ``target`` go in frame ``guide``, within ``margin`` pixels?"""

    target: Hashable
    guide: Hashable
    top: int
    left: int
    height: int
    width: int
    margin: int = defaults.MAX_SHIFT

    def __post_init__(self) -> None:
        for name, least in (("top", 0), ("left", 0), ("height", 1), ("width", 1), ("margin", 0)):
            object.__setattr__(self, name, checks.integer(name, getattr(self, name), least=least))


class RegionShifts(NamedTuple):
    """A float32 row of (dy, dx, overlap, gap) for each job, in the jobs' order."""

    host: NDArray[np.float32]
    device: Tensor


class ResidentAlignment:
    """The lines search for rectangles of frames that are uploaded once. Use it from one thread at a time.

    Args:
        device: Where frames are kept and searched. By default CUDA if there is any, else the CPU.
        max_frames: How many frames are kept. The least recently used one goes first, and a search that names it
            then raises ``ConfigError``.
        max_bytes: How much they may take, at a byte for each pixel, and another if ``wide`` is supplied.
        context: The lines within this many pixels of a job's rectangle are matched along with it.
        max_window: The window is the rectangle, its context and the margin, cut to the frame. A larger one
            is sampled at every n-th pixel, with the smallest n that brings its sides within this.

    The other arguments are those of ``estimate_shift``.

    Attributes:
        uploads: How many frames have been copied to the device.
        returned_bytes: How many bytes searches have copied to the host: 16 for each job.
    """

    def __init__(
        self,
        device: torch.device | str | None = None,
        *,
        max_frames: int = 12,
        max_bytes: int = 128 << 20,
        context: int = 24,
        max_window: int = 384,
        near_weight: float = defaults.NEAR_WEIGHT,
        motion_penalty: float = defaults.MOTION_PENALTY,
        backend: BackendName = "auto",
        work_bytes: int = defaults.WORK_BYTES,
    ) -> None:
        check_common(near_weight, motion_penalty, backend, work_bytes)
        limits = checks.integer("max_frames", max_frames, least=1), checks.integer("max_bytes", max_bytes, least=1)
        self._context = checks.integer("context", context, least=0)
        self._max_window = checks.integer("max_window", max_window, least=1)
        self._rule = LineRule.of(near_weight, motion_penalty)
        self._work_bytes = int(work_bytes)
        self._device = _resolve(device)
        self._frames = FrameCache(self._device, *limits)
        self._backend = choose_backend(backend, self._device)
        self._closed = False
        self.uploads = 0
        self.returned_bytes = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._frames

    @property
    def resident_bytes(self) -> int:
        """What the frames take on the device."""
        return self._frames.nbytes

    def upload(self, key: Hashable, frame: Pixels, *, wide: Pixels | None = None, replace: bool = False) -> None:
        """Keep a copy of an (H, W) or (C, H, W) frame, in which non-zero is a line. NaNs are refused.

        A key stands for its pixels: if it is still resident, nothing is copied unless ``replace`` is set.
        """
        self._check_usable()
        shape = frame_shape(f"Frame {key!r}", frame)
        if wide is not None and frame_shape("wide", wide) != shape:
            raise ConfigError(f"wide must have the size of frame {key!r}, {shape}, not {tuple(wide.shape)}.")
        if replace or key not in self._frames:
            self._frames.put(key, frame, wide)
            self.uploads += 1
            return
        held = self._frames.get(key)
        if held.lines.shape[2:] != shape or (held.wide is None) != (wide is None):
            raise ConfigError(f"Another frame is resident as {key!r}. Use a new key, or pass replace=True.")

    def search(self, jobs: Iterable[RegionJob]) -> RegionShifts:
        """Run the jobs, batched by size, and wait for their rows."""
        self._check_usable()
        jobs = list(jobs)
        searches = [self._window(job) for job in jobs]
        for ready in self._frames.upload_events({key for job in jobs for key in (job.target, job.guide)}):
            torch.cuda.current_stream(self._device).wait_event(ready)
        found, order = [torch.empty((0, 4), dtype=torch.float32, device=self._device)], []
        for members, chunk in self._chunks(searches):
            found.append(self._backend.search(chunk, self._rule)[: len(members)])
            order += members
        places = np.argsort(order)
        rows = torch.cat(found).index_select(0, send(places, self._device))
        # This waits for the stream, so no kernel still reads a frame that a later upload pushes out.
        host = rows.to("cpu", copy=True).numpy()
        self.returned_bytes += host.nbytes
        return RegionShifts(host, rows)

    def close(self) -> None:
        """Free the frames. Rows already returned stay valid."""
        self._closed = True
        self._frames.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_usable(self) -> None:
        if self._closed:
            raise ConfigError("This ResidentAlignment is closed. Make a new one.")
        refuse_capture(self._device)

    def _chunks(self, searches: Sequence[Pairs]) -> Iterator[tuple[list[int], Chunk]]:
        """Each chunk, after the numbers of the searches that it starts with. Any further ones are padding."""
        few_plans = _plans_are_costly(self._device)
        buckets: dict[tuple[tuple[int, int], torch.dtype], list[int]] = defaultdict(list)
        for index, pairs in enumerate(searches):
            lengths = pairs.y.length, pairs.x.length
            size = _coarse_size(*lengths) if few_plans else (bucket_size(lengths[0]), bucket_size(lengths[1]))
            buckets[size, self._rule.precision(pairs)].append(index)

        chunk_bytes = self._backend.chunk_bytes(self._rule, self._work_bytes)
        for (size, dtype), members in buckets.items():
            length = next(chunk_slices(1, size, dtype, chunk_bytes)).stop
            length = min(length, _PADDED_JOBS) if few_plans else length
            for start in range(0, len(members), length):
                parts = [searches[index] for index in members[start : start + length]]
                padding = parts[:1] * (length - len(parts)) if few_plans else []
                yield members[start : start + length], Chunk(parts + padding, size, dtype)

    def _window(self, job: RegionJob) -> Pairs:
        if not isinstance(job, RegionJob):
            raise ConfigError(f"A job must be a RegionJob, not {type(job).__name__}.")
        target, guide = self._frames.get(job.target), self._frames.get(job.guide)
        height, width = target.lines.shape[2:]
        if guide.lines.shape != target.lines.shape:
            sizes = f"{height} x {width} and {guide.lines.shape[2]} x {guide.lines.shape[3]}"
            raise ConfigError(f"{job}: its frames are {sizes} pixels. Crop or pad them to one size.")
        if job.top + job.height > height or job.left + job.width > width:
            raise ConfigError(f"{job}: its rectangle leaves the {height} x {width} frame. Cut it to the frame.")

        spans = (job.top, job.height, height), (job.left, job.width, width)
        longest = max(len(_grown(*span, self._context + job.margin)) for span in spans)
        step = -(-longest // self._max_window)
        patches = [(_grown(*span, self._context), span[2]) for span in spans]
        y, x = (Axis.over(patch.start, patch.stop, extent, job.margin, step) for patch, extent in patches)
        return Pairs(guide.lines, target.lines, guide.wide, y, x, step)


def _plans_are_costly(device: torch.device) -> bool:
    """Each new size or count of planes is a new cuFFT plan, which takes far longer than transforming some padding."""
    return device.type == "cuda"


def _coarse_size(height: int, width: int) -> tuple[int, int]:
    """Powers of two, and square up to ``_MOST_SQUARE``, beyond which a thin window would waste too much."""
    least = min(max(height, width, _LEAST_SQUARE), _MOST_SQUARE)
    return 1 << (max(height, least) - 1).bit_length(), 1 << (max(width, least) - 1).bit_length()


def _grown(start: int, length: int, extent: int, by: int) -> range:
    return range(max(0, start - by), min(extent, start + length + by))


def _resolve(device: torch.device | str | None) -> torch.device:
    """The device with its index, so that a later ``set_device`` does not move the frames' home."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ConfigError(f"device={device!r} cannot be used: {error}") from error
