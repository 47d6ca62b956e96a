"""Records held as buffers and offsets. A Python object for each would outweigh a small record many times."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from torch_i1.base.records import Found, Segment
from torch_i1.tfrecord.framing import FOOTER_BYTES, HEADER_BYTES

# A run's own Python objects, and then one 32-bit edge for each of its records.
_RUN_BYTES, _EDGE_BYTES = 600, 4


@dataclass(slots=True)
class Run(Sequence[Found]):
    """Sound records that lie end to end in ``data``, or with a ``problem`` one stretch of damage.

    Record n lies between ``edges[n]`` and ``edges[n + 1]``, which count from the shard's byte ``start``.
    A run with neither data nor a problem is one record of which only the header has been read.
    """

    start: int
    edges: Sequence[int]
    problem: str | None = None
    data: memoryview = memoryview(b"")  # noqa: RUF009  (a view of bytes cannot change)

    @property
    def stop(self) -> int:
        return self.start + self.edges[-1]

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, number: Any) -> Any:
        first, end = self.edges[number], self.edges[number + 1]
        payload = self.data[first + HEADER_BYTES : end - FOOTER_BYTES]
        # Calling Found itself would run Python, for each record and with the GIL.
        return tuple.__new__(Found, (self.start + first, self.start + end, payload, self.problem))


class _Runs(Sequence[Found]):
    """The records of several runs, numbered through from 0."""

    def __init__(self, runs: list[Run]) -> None:
        self._runs, self._firsts = runs, list(accumulate(map(len, runs), initial=0))

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, number: Any) -> Any:
        place = bisect_right(self._firsts, number) - 1
        return self._runs[place][number - self._firsts[place]]


def make_segment(runs: list[Run], *, last: bool) -> Segment:
    """A view keeps its whole buffer alive, so the runs are copied out of any that they fill by less than 3/4."""
    used: Counter[int] = Counter()
    for run in runs:
        used[id(run.data.obj)] += len(run.data)
    buffer_bytes = {}
    for run in runs:
        if 4 * used[id(run.data.obj)] < 3 * memoryview(run.data.obj).nbytes:
            run.data = memoryview(bytes(run.data))
        buffer_bytes[id(run.data.obj)] = memoryview(run.data.obj).nbytes
    records = runs[0] if len(runs) == 1 else _Runs(runs)
    return Segment(records, sum(buffer_bytes.values()) + _RUN_BYTES * len(runs) + _EDGE_BYTES * len(records), last)
