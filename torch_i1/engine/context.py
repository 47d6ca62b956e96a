"""What all stages of a chain share: the options for reading, and the counters."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace

from torch_i1.base.options import ReadOptions
from torch_i1.engine.chunks import BadRecord
from torch_i1.errors import TooManyErrors

_log = logging.getLogger("torch_i1")


@dataclass
class Counters:
    bytes: int = 0
    retries: int = 0
    truncated_captions: int = 0
    skipped: dict[tuple[str, int], str] = field(default_factory=dict)
    """What was wrong with each bad record, by its shard's path and its offset."""
    wait_seconds: float = 0.0
    cache_hits: int = 0
    cache_misses: int = 0

    def add(self, other: "Counters") -> None:
        self.skipped |= other.skipped
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def changes(self) -> Iterator["Counters"]:
        """Each item is what has been counted since the one before. Other threads may be counting meanwhile."""
        before, known = Counters(), 0
        while True:
            now = replace(self, skipped=dict(itertools.islice(self.skipped.items(), known, None)))
            yield replace(now, **{name: getattr(now, name) - getattr(before, name) for name in _SUMS})
            before, known = now, known + len(now.skipped)


_SUMS = [each.name for each in fields(Counters) if each.name != "skipped"]


@dataclass
class Context:
    options: ReadOptions = field(default_factory=ReadOptions)
    counters: Counters = field(default_factory=Counters)

    def report(self, bad: BadRecord) -> None:
        """Raise the record's error, or note that it is skipped."""
        if self.options.on_error == "raise":
            raise bad.error
        if (place := (bad.span.shard.path, bad.span.start)) not in self.counters.skipped:
            self.counters.skipped[place] = str(bad.error).partition("\n")[0]
            _log.warning("Skipping %s", self.counters.skipped[place])
        self.check_error_count()

    def check_error_count(self) -> None:
        if len(self.counters.skipped) > self.options.max_errors:
            raise TooManyErrors(
                f"More than max_errors={self.options.max_errors} records are bad. The latest: "
                f"{next(reversed(self.counters.skipped.values()))}\n"
                "`torch-i1 verify` lists them all. Repair the data, or raise max_errors."
            )

    def count_retry(self) -> None:
        self.counters.retries += 1

    def count_lookup(self, hit: bool) -> None:
        self.counters.cache_hits += hit
        self.counters.cache_misses += not hit
