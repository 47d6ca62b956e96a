"""Who is calling. Trainers tell a loader nothing about themselves, so the stack is the only sign of them."""

import inspect
from collections.abc import Iterator
from types import FrameType

_LIGHTNING_PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")


def callers() -> Iterator[tuple[str, FrameType]]:
    """Each frame on the stack and its module's name, from the nearest on. A forked worker also sees its parent's."""
    frame = inspect.currentframe()
    frame = frame.f_back if frame else None
    while frame is not None:
        yield str(frame.f_globals.get("__name__")), frame
        frame = frame.f_back


def lightning_callers() -> Iterator[tuple[str, FrameType]]:
    """Lightning's frames alone, with names such as "loops.fit_loop", whichever of its two packages is in use."""
    for module, frame in callers():
        for package in _LIGHTNING_PACKAGES:
            if module.startswith(package):
                yield module.removeprefix(package), frame
