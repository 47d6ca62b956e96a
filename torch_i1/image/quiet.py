"""Silences warnings in one thread, which ``warnings.catch_warnings`` cannot do: it swaps global state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_silenced = ContextVar("silenced", default=False)


class _MatchesWhileSilenced(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _silenced.get()


class _WarningWhileDecoding(Warning, metaclass=_MatchesWhileSilenced):
    """As a filter's category, this is every warning inside ``silence_warnings`` and none outside it."""


_FILTER = ("ignore", None, _WarningWhileDecoding, None, 0)


@contextmanager
def silence_warnings() -> Iterator[None]:
    if not warnings.filters or warnings.filters[0] != _FILTER:
        warnings.simplefilter("ignore", _WarningWhileDecoding)
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)
