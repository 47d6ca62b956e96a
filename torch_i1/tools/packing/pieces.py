"""``pack``'s first half: each partition of the input becomes a file of encoded records, which outlives a kill."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from torch_i1.base.files import write_atomically
from torch_i1.base.options import DEFAULT_MAX_RECORD_BYTES
from torch_i1.base.parallel import in_order
from torch_i1.errors import ConfigError, ImageError
from torch_i1.tfrecord.framing import Buffer, frame_parts
from torch_i1.tools.packing.items import Item, Outcome, Problem
from torch_i1.tools.packing.kept_features import read_tensor
from torch_i1.tools.packing.shard_notes import ShardNotes
from torch_i1.writer.encoding import Encoder

_WRITTEN_AT_ONCE_BYTES = 4 * 2**20
# Handing a thread one file that is only copied would cost as much as copying it.
_KEPT_AT_ONCE = 8


@dataclass(frozen=True)
class Partition:
    """As much of the input as can be read by itself: a tar, a shard, or some of a folder's pictures."""

    identity: object
    """Its ``repr`` changes whenever its entries would."""
    read: Callable[[], Iterable[Item | Problem]]
    count: int | None = None
    """Of its entries, where that is known without reading them."""


class Account(NamedTuple):
    lengths: list[int]
    """Of each record, with its framing."""
    outcome: Outcome


@dataclass(frozen=True)
class Piece:
    """A partition's two files in the staging folder. Their name covers all they depend on, so none is ever stale."""

    partition: Partition
    records_path: Path
    account_path: Path
    """It is written last, and stays once the records have gone into shards."""

    @classmethod
    def of(cls, partition: Partition, place: int, settings: str, folder: Path) -> "Piece":
        """``place`` tells apart equal partitions, as when an input is named twice."""
        name = hashlib.sha256(ascii((partition.identity, place, settings)).encode()).hexdigest()[:32]
        return cls(partition, folder / f"{name}.records", folder / f"{name}.json")

    def has_records(self) -> bool:
        """Whether they are still there, at their full length. It needs the account."""
        return self.records_path.exists() and self.records_path.stat().st_size == sum(self.read_account().lengths)

    def read_account(self) -> Account:
        lengths, fields = json.loads(self.account_path.read_bytes())
        return Account(lengths, Outcome(**fields | {"problems": [Problem(**each) for each in fields["problems"]]}))


class _Encoded(NamedTuple):
    item: Item
    record: Sequence[Buffer]
    new_pngs: int


def write_pieces(
    pieces: Sequence[Piece],
    encoder: Encoder,
    *,
    shard_sizes: range,
    threads: int,
    on_problem: Callable[[Problem], object],
    advance: Callable[[int], object],
) -> None:
    """A piece whose size is among ``shard_sizes`` is finished as a shard: synced, and with its notes."""

    stopped_by: list[BaseException] = []

    def entries() -> Iterator[Item | Problem | None]:
        try:
            for piece in pieces:
                yield from piece.partition.read()
                yield None  # Ends the piece. The threads run on into the next meanwhile.
        except (Exception, KeyboardInterrupt) as error:
            # Reading runs ahead of writing. The error waits its turn, so the pieces before it are finished and kept.
            stopped_by.append(error)

    def results_of(done: Iterable[list[_Encoded | Problem | None]]) -> Iterator[_Encoded | Problem | None]:
        yield from chain.from_iterable(done)
        raise stopped_by.pop()

    def records(account: Account) -> Iterator[Sequence[Buffer]]:
        while (result := next(results)) is not None:
            if isinstance(result, Problem):
                account.outcome.problems.append(result)
                on_problem(result)
            else:
                account.lengths.append(sum(map(len, result.record)))
                account.outcome.count(result.item)
                account.outcome.new_pngs += result.new_pngs
                yield result.record
            advance(1)

    remaining, at_once = entries(), _KEPT_AT_ONCE if encoder.images.keep_bytes else 1
    tasks = iter(lambda: list(islice(remaining, at_once)), [])
    with closing(in_order(partial(_encode_all, encoder), tasks, threads=threads, ahead=4 * threads)) as done:
        results = results_of(done)
        for piece in pieces:
            account = Account([], Outcome())
            # The threads would idle during a sync. What a power cut does shows in the file's size or its checksums.
            with write_atomically(piece.records_path, sync=False) as file:
                if shard_sizes:
                    _write_as_shard(records(account), file, piece.records_path, shard_sizes)
                else:
                    file.writelines(chain.from_iterable(records(account)))
            with write_atomically(piece.account_path) as file:
                file.write(json.dumps([account.lengths, asdict(account.outcome)]).encode())


def _write_as_shard(records: Iterable[Sequence[Buffer]], file: BinaryIO, path: Path, sizes: range) -> None:
    notes, write = ShardNotes(), partial(_write_through, file)
    with closing(in_order(write, _in_groups(records), threads=1, ahead=4, abort=lambda: None)) as written:
        for group in written:
            notes.add(*(payload for _, payload, _ in group))
    if file.tell() in sizes:
        notes.write(path)
        file.flush()
        os.fsync(file.fileno())


def _in_groups(records: Iterable[Sequence[Buffer]]) -> Iterator[list[Sequence[Buffer]]]:
    group, size = [], 0
    for record in records:
        group.append(record)
        if (size := size + sum(map(len, record))) >= _WRITTEN_AT_ONCE_BYTES:
            yield group
            group, size = [], 0
    yield group


def _write_through(file: BinaryIO, group: list[Sequence[Buffer]]) -> list[Sequence[Buffer]]:
    """The advice starts the disk's work at once, so that the sync at the end has little to wait for."""
    file.writelines(chain.from_iterable(group))
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return group


def _encode_all(encoder: Encoder, entries: Sequence[Item | Problem | None]) -> list[_Encoded | Problem | None]:
    return [_encode(encoder, entry) for entry in entries]


def _encode(encoder: Encoder, entry: Item | Problem | None) -> _Encoded | Problem | None:
    if not isinstance(entry, Item):
        return entry
    extra = dict(entry.pictures)
    image = extra.pop("image", None)
    try:
        keep = {name: read_tensor(each) if isinstance(each, Path) else each for name, each in entry.keep.items()}
        payload, new_pngs = encoder.encode(image, entry.captions, entry.name, extra, keep)
    except (ImageError, ConfigError) as error:
        problem = str(error).removeprefix("image: ").removeprefix(f"{Path(entry.where)}: ").rstrip(".")
    else:
        if len(payload) <= DEFAULT_MAX_RECORD_BYTES:
            return _Encoded(entry, frame_parts(payload), new_pngs)
        problem = f"the record would have {len(payload):,} bytes, too many for the loader; set --size"
    return Problem(entry.where, problem)
