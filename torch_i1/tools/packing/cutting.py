"""``pack``'s second half: the pieces' records are cut into shards, just where one writer would have cut them."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from torch_i1.base.files import write_atomically
from torch_i1.base.packed import Slices
from torch_i1.sources.survey import Survey
from torch_i1.tfrecord.chunks import sound_payloads
from torch_i1.tfrecord.framing import find_problem, payload_of
from torch_i1.tfrecord.spool import even_lengths
from torch_i1.tools.packing.items import Outcome
from torch_i1.tools.packing.pieces import Piece
from torch_i1.tools.packing.shard_notes import ShardNotes, has_notes, survey_path
from torch_i1.writer.destination import MAX_SHARDS, StagedShard

_READ_BYTES = 4 * 2**20


class ShardCutter:
    """Needs every piece's account. All ranks work out the same shards from those, and any rank can write any of them.

    A piece's records are deleted once they are all in shards, so the disk holds little more than the dataset.
    One whose size is among ``shard_sizes`` is a shard already, and is not copied.
    """

    def __init__(
        self, pieces: Sequence[Piece], folder: Path, shards: int | None, shard_bytes: int, shard_sizes: range
    ) -> None:
        self.outcome = Outcome()
        self._pieces, self._folder = pieces, folder
        lengths = [np.zeros(1, np.int64)]
        for piece in pieces:
            account = piece.read_account()
            lengths.append(np.array(account.lengths, np.int64))
            self.outcome.add(account.outcome)
        # Records are numbered through all pieces. These hold each one's first byte, and the first record of each piece
        # and shard, all followed by the end.
        self._offsets = np.concatenate(lengths).cumsum()
        self._piece_starts = np.cumsum([0, *map(len, lengths[1:])])
        sizes = np.diff(self._offsets[self._piece_starts]).tolist()
        finished = {
            records: piece.records_path.name
            for piece, size, records in zip(pieces, sizes, pairwise(self._piece_starts.tolist()), strict=True)
            if size in shard_sizes
        }
        self._shard_starts = _cut(self._offsets, shards, shard_bytes, finished)
        plan = ascii([piece.account_path.name for piece in pieces]).encode() + self._shard_starts.tobytes()
        prefix, sizes = hashlib.sha256(plan).hexdigest()[:16], np.diff(self._offsets[self._shard_starts]).tolist()
        self.shards = [
            StagedShard(finished.get((first, end), f"{prefix}-{number}.part"), end - first, sizes[number])
            for number, (first, end) in enumerate(pairwise(self._shard_starts.tolist()))
        ]

    def unwritten(self) -> list[int]:
        return [number for number in range(len(self.shards)) if not self._is_written(number)]

    def can_finish(self) -> bool:
        """False if records that it needs went into the shards of other settings."""
        needed = {piece for shard in self.unwritten() for piece in self._pieces_in(shard)}
        return all(self._pieces[piece].has_records() for piece in needed)

    def file_names(self) -> set[str]:
        return {name for shard in self.shards for name in (shard.name, survey_path(self._folder / shard.name).name)}

    def write(self, number: int) -> None:
        path, notes = self._folder / self.shards[number].name, ShardNotes()
        with write_atomically(path) as file:
            for stored, payloads in self._records_of(number):
                file.write(stored)
                notes.add(*payloads)
        notes.write(path)
        for piece in self._pieces_in(number):
            if all(map(self._is_written, _overlapping(self._shard_starts, *self._piece_starts[piece : piece + 2]))):
                self._pieces[piece].records_path.unlink(missing_ok=True)

    def survey(self) -> Survey:
        survey = Survey()
        for shard in self.shards:
            survey.add_json(survey_path(self._folder / shard.name).read_text())
        return survey

    def _is_written(self, number: int) -> bool:
        path = self._folder / self.shards[number].name
        return path.exists() and has_notes(path)

    def _pieces_in(self, shard: int) -> range:
        return _overlapping(self._piece_starts, *self._shard_starts[shard : shard + 2])

    def _records_of(self, shard: int) -> Iterator[tuple[memoryview, Sequence[memoryview]]]:
        """Some records at a time, and their payloads. The next ones take their place in memory."""
        memory = memoryview(b"")
        for number in self._pieces_in(shard):
            piece, (origin, end) = self._pieces[number], self._piece_starts[number : number + 2]
            offsets = self._offsets[
                max(origin, self._shard_starts[shard]) : min(end, self._shard_starts[shard + 1]) + 1
            ]
            with piece.records_path.open("rb") as file:
                file.seek(offsets[0] - self._offsets[origin])
                for first, last in pairwise(_cut(offsets, None, _READ_BYTES)):
                    edges = (offsets[first : last + 1] - offsets[first]).tolist()
                    if len(memory) < edges[-1]:
                        memory = memoryview(bytearray(edges[-1] + _READ_BYTES))
                    is_whole = file.readinto(stored := memory[: edges[-1]]) == len(stored)
                    records = Slices.between(stored, edges)
                    if not is_whole or (sound_payloads(records) is None and any(map(find_problem, records))):
                        piece.account_path.unlink(missing_ok=True)
                        raise OSError(
                            f"{file.name} does not hold what was written to it. Check the disk, and run this again."
                        )
                    yield stored, list(map(payload_of, records))


def _overlapping(starts: NDArray[np.int64], first: int, end: int) -> range:
    """The pieces or shards from the one with the record ``first`` to the one with the record before ``end``."""
    return range(int(starts.searchsorted(first, "right")) - 1, int(starts.searchsorted(end)))


def _cut(
    offsets: NDArray[np.int64], shards: int | None, shard_bytes: int, whole: Iterable[tuple[int, int]] = ()
) -> NDArray[np.int64]:
    """So many even shards, or else the ``whole`` ranges of records, and between them shards of ``shard_bytes``."""
    starts, records = [0], len(offsets) - 1
    for first, end in () if shards else (*whole, (records, records)):
        while starts[-1] < first:
            starts.append(min(first, int(offsets.searchsorted(offsets[starts[-1]] + shard_bytes))))
        starts += [end] if end > first else []
    if shards or len(starts) > MAX_SHARDS + 1:
        return np.cumsum([0, *even_lengths(records, shards or MAX_SHARDS)], dtype=np.int64)
    return np.array(starts, np.int64)
