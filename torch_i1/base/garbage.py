"""Keeping Python's garbage collector out of work that makes very many objects and no cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """Such work sets off full passes, which find nothing. With torch loaded, each holds the GIL for 0.2 s or more."""
    if not gc.isenabled():  # Whoever turned it off, be it the user or another thread, turns it on again.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
