"""Alignment as a step of ``pack``, so that it shares out its work and carries on after a kill as that does."""

import hashlib
import itertools
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from torch_i1.base.parallel import in_order
from torch_i1.tools.aligning.findings import Exhibit, Row, Worst, load_findings, save_findings
from torch_i1.tools.aligning.pairs import PairAligner, Settings
from torch_i1.tools.aligning.records import Warner
from torch_i1.tools.packing.items import Item, Problem
from torch_i1.tools.packing.pieces import Partition

# A thread decodes, searches and encodes this many pairs as one task.
_PAIRS_IN_A_TASK = 8


class AlignedPartitions:
    """The input's partitions with their pairs aligned. Each leaves its findings in a file of ``folder`` as it ends.

    Such a file's name covers all that it depends on, so none is ever stale, and one that is lost is made again.
    """

    def __init__(
        self,
        inputs: Sequence[Partition],
        settings: Settings,
        folder: Path,
        *,
        device: torch.device,
        threads: int,
        shown: int,
    ) -> None:
        self._inputs, self.settings, self._folder = inputs, settings, folder
        self._device, self._threads, self._shown = device, threads, shown
        self._worst, self._warner = Worst(shown), Warner()
        self.partitions = [
            Partition(
                (each.identity, settings),
                partial(self._read, each),
                None if settings.rejected == "drop" else each.count,
            )
            for each in inputs
        ]

    def rows(self, worst: Worst) -> Iterator[Row]:
        """Every pair's, in the input's order. Meanwhile it adds the pairs that have pictures to ``worst``."""
        for partition in self._inputs:
            rows, exhibits = self._findings(partition)
            for exhibit in exhibits:
                worst.add(exhibit)
            yield from rows

    def clean_up(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _findings(self, partition: Partition) -> tuple[list[Row], list[Exhibit]]:
        with suppress(FileNotFoundError, ValueError):
            return load_findings(self._path(partition))
        for _ in self._read(partition):
            pass
        return load_findings(self._path(partition))

    def _read(self, partition: Partition) -> Iterator[Item | Problem]:
        align, rows = PairAligner(self.settings, self._device, self._worst), []
        with closing(in_order(align, self._tasks(partition), threads=self._threads, ahead=self._threads)) as results:
            for entry, row, exhibit in itertools.chain.from_iterable(results):
                if row:
                    rows.append(row)
                if exhibit:
                    self._worst.add(exhibit)
                if entry:
                    yield entry
        places = {row.where for row in rows}
        save_findings(self._path(partition), rows, [each for each in self._worst if each.row.where in places])

    def _tasks(self, partition: Partition) -> Iterator[list[Item | Problem]]:
        entries = iter(partition.read())
        while task := list(itertools.islice(entries, _PAIRS_IN_A_TASK)):
            for item in (each for each in task if isinstance(each, Item)):
                self._warner.look_at(item)
            yield task

    def _path(self, partition: Partition) -> Path:
        identity = ascii((partition.identity, self.settings, self._shown, version("torch_i1")))
        return self._folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
