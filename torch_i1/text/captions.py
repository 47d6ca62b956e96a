"""Choosing one of a record's captions."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

Policy: TypeAlias = Callable[[Sequence[str], int], str]


def _short2(captions: Sequence[str], draw: int) -> str:
    return captions[0] if len(captions) == 1 else sorted(captions, key=len)[draw % 2]


# Each takes at least one caption, and a random word.
POLICIES: dict[str, Policy] = {
    "short2": _short2,
    "shortest": lambda captions, _: min(captions, key=len),
    "random": lambda captions, draw: captions[draw % len(captions)],
    "first": lambda captions, _: captions[0],
}
