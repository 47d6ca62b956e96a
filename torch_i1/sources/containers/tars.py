"""The scanner of a WebDataset tar."""

import posixpath
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, takewhile

import numpy as np
from numpy.typing import NDArray

from torch_i1.base.packed import Buffer
from torch_i1.base.records import OVER_LIMIT, UNUSABLE, Found, ReadRange, Segment
from torch_i1.sources.containers.items import Item, Problem
from torch_i1.sources.containers.payloads import in_groups, in_segments, payload_of, segment_of
from torch_i1.sources.containers.tar_members import CUT_OFF, Member, find_header, walk_members
from torch_i1.sources.containers.tar_samples import (
    Sample,
    first_part,
    group_all,
    group_neighbours,
    item_of,
    keyed_runs,
    layout_of,
)
from torch_i1.sources.containers.usual_samples import USUAL_CHOICES, usual_payload
from torch_i1.storage import Shard
from torch_i1.tfrecord.index import Index
from torch_i1.tfrecord.shard_bytes import ShardBytes, Stream, Window, decompress
from torch_i1.tfrecord.splitting import overhang_bytes

try:
    import torch_i1.sources.containers.native as native
except ImportError:
    native = None  # type: ignore[assignment]

_END = sys.maxsize
_LOCAL_READ_BYTES, _REMOTE_READ_BYTES = 2**20, 16 * 2**20
_LEAST_READ_BYTES, _LEAST_SAMPLE_BYTES = 2**16, 2**13
# At each end of a sample: enough for a JSON and a caption with their headers, on either side of the picture.
_TELLING_BYTES = 4096


@dataclass(frozen=True)
class TarScanner:
    """A record is a sample whose files are neighbours. It runs from its first header to the next record's.

    A tar has checksums of its headers only. What is wrong within a picture is left for the decoder to find.
    """

    shard: Shard
    read: ReadRange
    max_record_bytes: int

    def block(self, start: int, stop: int) -> Segment:
        held = Window(self.read, self.shard.size)
        held.load(start, end := stop + overhang_bytes(stop - start))
        beyond = Window(self.read, self.shard.size, slide_bytes=max(_LEAST_READ_BYTES, (stop - start) // 32))

        def read(first: int, last: int) -> Buffer:
            if last <= end:
                return held.read(first, last)
            return b"".join((held.read(first, end), beyond.read(max(first, end), last)))

        return segment_of(list(self._between(read, self._boundary(read, start), self._boundary(read, stop))))

    def segments(self, first_segment: int, segment_bytes: int) -> Iterator[Segment]:
        return in_segments(self._all(segment_bytes), first_segment, segment_bytes)

    def scan(
        self, start: int, stop: int, read_bytes: int, read_again: ReadRange | None = None
    ) -> Iterator[Sequence[Found]]:
        if self.shard.compression:
            return in_groups(self._all(read_bytes), read_bytes)
        read = Window(self.read, self.shard.size, slide_bytes=read_bytes).read
        last = self._boundary(read, stop)  # First, so that the window is then where the records begin.
        return in_groups(self._between(read, self._boundary(read, start), last, read_again), read_bytes)

    def unpack(self, start: int, stored: Buffer) -> Found:
        if native and (found := self._plain_record(start, native.split_sample(stored, True))):
            return found
        view = memoryview(stored)

        def read(first: int, last: int) -> Buffer:
            return view[first - start : last - start]

        # A record ends where the next begins, and so without the mark of a tar's end.
        members = (member for member in walk_members(read, start) if member.problem != CUT_OFF)
        samples, stop = list(group_neighbours(members)), start + len(stored)
        if len(samples) != 1:
            damage = (sample.first.problem for sample in samples if sample.first.problem)
            return Found(start, stop, b"", next(damage, "the tar has changed since it was indexed"))
        return self._found(samples[0], {each.start: _content(read, each) for each in samples[0].members.values()}, stop)

    def find(self, start: int, stop: int) -> Found | None:
        if not self.shard.compression:
            return self.unpack(start, self.read(start, stop))
        return next((found for found in self._all(self._read_bytes) if found.start == start), None)

    def index(self) -> Index:
        # On a disk only the headers are read. Over the network, a request for each would take longer than all bytes.
        data = Window(self.read, self.shard.size, slide_bytes=0 if self.shard.local else _REMOTE_READ_BYTES)
        firsts = [sample.first for sample in group_neighbours(self._members(data))]
        starts = np.array([min(member.start, self.shard.size) for member in firsts], np.int64)
        damage = {slot: member.problem for slot, member in enumerate(firsts) if member.problem}
        return Index(np.array([self.shard.size]), np.array([len(starts)]), starts, damage)

    def checksum_ranges(
        self, starts: NDArray[np.int64], stops: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        heads, tails = np.minimum(stops, starts + _TELLING_BYTES), np.maximum(starts, stops - _TELLING_BYTES)
        return np.stack((starts, tails), axis=1).ravel(), np.stack((heads, stops), axis=1).ravel()

    def count(self) -> int:
        return sum(1 for _ in group_neighbours(self._members(self._whole(self._read_bytes))))

    def items(self) -> Iterator[Item | Problem]:
        """For ``pack``, which also takes samples whose files lie apart. So the headers are read first."""
        members = list(self._members(self._whole(self._read_bytes)))
        samples, choices = group_all([member for member in members if not member.problem]), self.shard.choices
        layouts = [layout_of(tuple(sample.members), choices) for sample in samples]
        usual = Counter(layout.labels for layout in layouts if layout.labels).most_common(1)
        for sample, contents in self._read_forward(samples, members):
            layout = layout_of(tuple(sample.members), choices)
            try:
                item = item_of(
                    sample.key, {rest: contents.get(rest) for rest in sample.members}, choices, self.shard.path
                )
                expected = choices.image_columns or usual[0][0]
                if len(item.pictures) != len(expected) or not (choices.image_columns or layout.labels == expected):
                    raise ValueError(f"its pictures are {list(layout.labels)}, and {list(expected)} were expected")
                yield item
            except ValueError as error:
                yield Problem(f"{self.shard.path}, {sample.name}", str(error))
        if unused := sorted({rest for layout in layouts if layout.labels for rest in layout.others}):
            suffixes = ", ".join(f".{rest:.40}" for rest in unused[:8])
            warnings.warn(f"Files in the tars that end in {suffixes} are not packed.", stacklevel=1)
        for member in members:
            if member.problem:
                place = f" (byte {member.start:,})" if member.start else ""
                yield Problem(self.shard.path, member.problem + place)

    @property
    def _read_bytes(self) -> int:
        return _LOCAL_READ_BYTES if self.shard.local else _REMOTE_READ_BYTES

    def _whole(self, read_bytes: int) -> ShardBytes:
        size, step = self.shard.size, max(read_bytes, _LEAST_READ_BYTES)
        if not self.shard.compression:
            return Window(self.read, size, slide_bytes=step)
        stored = (self.read(at, min(at + step, size)) for at in range(0, size, step))
        return Stream(decompress(stored, self.shard.compression))

    def _members(self, data: ShardBytes) -> Iterator[Member]:
        if isinstance(data, Window):
            yield from walk_members(data.read, read_again=self._fresh(self.read)) if data.size else ()
            return
        for member in walk_members(data.read, forget=data.forget):
            if member.problem and data.problem:  # The stream knows better why it ends.
                member, data.problem = member._replace(problem=data.problem), None
            yield member._replace(start=min(member.start, data.reached)) if member.problem else member
        if data.problem:
            yield Member(data.reached, problem=data.problem)

    def _fresh(self, read: ReadRange) -> ReadRange:
        return Window(read, self.shard.size).read

    def _all(self, read_bytes: int) -> Iterator[Found]:
        data = self._whole(read_bytes)
        return self._records(
            self._members(data), data.read, lambda: data.size if isinstance(data, Window) else data.reached
        )

    def _between(self, read: ReadRange, first: int, last: int, read_again: ReadRange | None = None) -> Iterator[Found]:
        """In C for as long as the samples are plain, and from the first that is not, member by member."""
        wanted = _LEAST_SAMPLE_BYTES
        while native and first < last:
            split = native.split_sample(data := read(first, first + wanted), False)
            if isinstance(split, int) and len(data) == wanted < split <= self.max_record_bytes:
                wanted = split + _LEAST_SAMPLE_BYTES
            elif found := self._plain_record(first, split):
                yield found
                first, wanted = found.stop, found.stop - found.start + _LEAST_SAMPLE_BYTES
            else:
                break
        if first < last and self.shard.size:
            members = walk_members(read, first, read_again=self._fresh(read_again or self.read))
            within = takewhile(lambda member: member.start < last, members)
            yield from self._records(within, read, lambda: min(last, self.shard.size))

    def _plain_record(
        self, start: int, split: tuple[int, str, tuple[str, ...], tuple[bytes, ...]] | int
    ) -> Found | None:
        if isinstance(split, int):
            return None
        length, key, rests, contents = split
        if length > self.max_record_bytes:
            return None
        if self.shard.choices == USUAL_CHOICES and (payload := usual_payload(key, rests, contents, self.shard.path)):
            return Found(start, start + length, payload, None)
        files = dict(zip(rests, contents, strict=True))
        # A suffix that comes again begins another sample.
        return self._wrap(key, files, start, start + length) if len(files) == len(rests) else None

    def _boundary(self, read: ReadRange, offset: int) -> int:
        """A record's start soon after this offset, found from the bytes there alone.

        Two blocks that meet at the offset both take this as their edge, so no record is lost or comes twice.
        """
        if offset == 0 or offset >= self.shard.size or (header := find_header(read, offset)) is None:
            return _END if offset else 0
        # The first member's long name may lie before the offset, and so may the start of the first run.
        runs = keyed_runs(islice(walk_members(read, header, read_again=self._fresh(self.read)), 1, None))
        for number, ((key, before), (next_key, after)) in enumerate(pairwise(runs)):
            if first_part(before[0].name) != first_part(after[0].name) or (number and key != next_key):
                return after[0].start
        return _END

    def _records(self, members: Iterable[Member], read: ReadRange, end: Callable[[], int | None]) -> Iterator[Found]:
        """Each file is read as soon as its header is, since a stream cannot go back."""
        contents: dict[int, bytes | None] = {}

        def loading() -> Iterator[Member]:
            for member in members:
                contents[member.start] = _content(read, member) if member.size <= self.max_record_bytes else None
                yield member

        for sample, following in pairwise(chain(group_neighbours(loading()), [None])):
            assert sample is not None
            stop = min(following.first.start if following else _END, end() or _END)
            yield self._found(
                sample, {each.start: contents.pop(each.start, None) for each in sample.members.values()}, stop
            )

    def _found(self, sample: Sample, contents: dict[int, bytes | None], stop: int) -> Found:
        start = min(sample.first.start, stop)
        if sample.first.problem:
            return Found(start, stop, b"", sample.first.problem)
        if (size := sum(max(0, each.size) for each in sample.members.values())) > self.max_record_bytes:
            problem = (
                f"the sample {sample.name!r:.200} has {size:,} bytes, which is {OVER_LIMIT}={self.max_record_bytes:,}"
            )
            return Found(start, stop, b"", problem)
        return self._wrap(
            sample.key, {rest: contents[each.start] for rest, each in sample.members.items()}, start, stop
        )

    def _wrap(self, key: str, files: Mapping[str, bytes | None], start: int, stop: int) -> Found:
        try:
            item = item_of(key, files, self.shard.choices, self.shard.path)
            return Found(start, stop, payload_of(item, self.shard.choices), None)
        except ValueError as error:
            return Found(start, stop, b"", f"the sample {key.removeprefix('./')!r:.200} {UNUSABLE}: {error}")

    def _read_forward(
        self, samples: Sequence[Sample], members: Sequence[Member]
    ) -> Iterator[tuple[Sample, dict[str, bytes]]]:
        """Each sample as soon as its files have been read. A compressed tar would have to start over to go back."""
        files = {posixpath.normpath(member.name): member for member in members if member.size >= 0}
        wanted = [
            (files.get(posixpath.normpath(member.link), member) if member.link else member, number, rest)
            for number, sample in enumerate(samples)
            for rest, member in sample.members.items()
        ]
        data, lacking = self._whole(self._read_bytes), Counter(number for _, number, _ in wanted)
        held: dict[int, dict[str, bytes]] = {}
        for member, number, rest in sorted(wanted, key=lambda each: each[0].start):
            data.forget(member.start)
            contents = held.setdefault(number, {})
            if member.size <= self.max_record_bytes and (content := _content(data.read, member)) is not None:
                contents[rest] = content
            lacking[number] -= 1
            if not lacking[number]:
                yield samples[number], held.pop(number)


def _content(read: ReadRange, member: Member) -> bytes | None:
    if member.size < 0:
        return None
    data = read(member.data_start, member.data_start + member.size)
    return bytes(data) if len(data) == member.size else None
