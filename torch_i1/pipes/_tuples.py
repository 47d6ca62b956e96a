"""Making many named tuples at once."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, TypeVar

T = TypeVar("T", bound=tuple[Any, ...])


def make_all(kind: type[T], *fields: Iterable[Any]) -> list[T]:
    """``list(map(kind, *fields))``, given all fields. It runs no Python for each, and so is several times as fast."""
    return list(map(tuple.__new__, repeat(kind), zip(*fields, strict=False)))
