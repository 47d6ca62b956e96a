"""Phrases that the messages of several layers share."""

import heapq
from collections.abc import Iterable

_ERROR_CHARACTERS = 300


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, for a message."""
    listed = list(names)
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(heapq.nsmallest(limit, listed)) + rest


def first_line(error: BaseException) -> str:
    """Of another library's error, whose further lines are details."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:_ERROR_CHARACTERS] or type(error).__name__


def one_line(error: BaseException) -> str:
    """Of another library's error, which may break a sentence over several."""
    return " ".join(str(error).split())[:_ERROR_CHARACTERS].rstrip(".")
