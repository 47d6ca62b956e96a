"""TFDS's split syntax: a name, and an optional slice in records or percent."""

import re
from typing import NamedTuple, Self

from torch_i1.errors import ConfigError

_BOUND = r"(-?[0-9][0-9_]*%?)?"
_SPLIT = re.compile(rf"([\w.-]+)(?:\[{_BOUND}:{_BOUND}\])?")


class Split(NamedTuple):
    name: str
    first: str
    last: str

    @classmethod
    def parse(cls, text: object) -> Self:
        match = _SPLIT.fullmatch(text.replace(" ", "")) if isinstance(text, str) else None
        if match is None:
            raise ConfigError(
                f'split must be a name with an optional slice, such as "train", "train[:99%]" or '
                f'"train[-1000:]", not {text!r}.'
            )
        name, first, last = match.groups("")
        split = cls(name, first.replace("_", ""), last.replace("_", ""))
        if any(bound.endswith("%") and abs(int(bound[:-1])) > 100 for bound in split[1:]):
            raise ConfigError(f"The percentages in split={text!r} must lie between -100 and 100.")
        return split

    @property
    def slice_text(self) -> str:
        return f"[{self.first}:{self.last}]" if self.first or self.last else ""

    def select(self, total: int) -> range:
        """The records in the slice. Percentages round to the closest record, as TFDS's do."""
        return range(total)[_resolve(self.first, total) : _resolve(self.last, total)]


def _resolve(bound: str, total: int) -> int | None:
    if not bound.endswith("%"):
        return int(bound) if bound else None
    percent = int(bound[:-1])
    records = round(percent * total / 100)
    return total + records if percent < 0 else records
