"""Checking and parsing a whole chunk of sound, regular records in C.

Each function declines any other chunk, and all where the extension was not built. The caller then goes record by
record, through ``find_problem``, ``read_sample`` or ``Policy.choose``, which are the reference and word all errors.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from torch_i1.base.isal import CRC32C
from torch_i1.base.packed import Packed, Slices
from torch_i1.tfrecord.framing import Buffer
from torch_i1.tfrecord.kept import read_kept
from torch_i1.tfrecord.schema import Schema

try:
    import torch_i1.tfrecord.native as native
except ImportError:
    native = None  # type: ignore[assignment]


class TextLists(Packed[list[str]]):
    """Each record's captions, still as a payload holds them."""

    def __init__(self, slices: Slices) -> None:
        self.slices = slices

    def __len__(self) -> int:
        return len(self.slices)

    def unpack(self) -> list[list[str]]:
        return native.decode_lists(self.slices.buffers, self.slices.bounds)

    def choose(self, policy: tuple[bool, int | None], draws: bytes) -> list[str] | None:
        """``Policy.choose`` for each record, with a 64-bit word each. It decodes no other caption."""
        buffers, (shortest_first, among) = self.slices.buffers, policy
        chosen = native.choose_texts(buffers, self.slices.bounds, shortest_first, among or 0, draws)
        return None if chosen is None else native.decode_texts(buffers, chosen)


def with_rows(
    lists: Sequence[list[str]], rows: Sequence[int], others: Sequence[list[str] | None]
) -> Sequence[list[str]]:
    """Lists of texts, with the others in the place of some, except for None. What is packed stays so if it can."""
    if isinstance(others, TextLists):
        if len(rows) == len(lists):
            return others
        if isinstance(lists, TextLists):
            return TextLists(lists.slices.with_rows(rows, others.slices))
    replaced = {row: texts for row, texts in zip(rows, others, strict=True) if texts is not None}
    return [replaced[row] if row in replaced else lists[row] for row in range(len(lists))]


def split_cells(cells: Slices, separator: bytes) -> Sequence[list[str]]:
    """Each cell's texts between separators of one byte, without the empty ones."""
    if not native:
        return [[text.decode(errors="replace") for text in bytes(cell).split(separator) if text] for cell in cells]
    lists, bounds = native.split_cells(cells.buffers, cells.bounds, separator)
    return TextLists(Slices((lists,), bounds))


def copied_together(payloads: Sequence[Buffer], allocate: Callable[[int], memoryview]) -> Slices:
    """Copies of the payloads, end to end in one buffer. They are made without the GIL."""
    edges = list(accumulate(map(len, payloads), initial=0))
    memory = allocate(edges[-1])
    if native:
        native.copy_end_to_end(tuple(payloads), None, memory)
    else:
        memory[:] = b"".join(payloads)
    return Slices.between(memory, edges)


def sound_payloads(records: Sequence[Buffer]) -> Slices | None:
    """Checks both checksums of each record, without the GIL."""
    if not native or not CRC32C:
        return None
    frames = Slices.of(records)
    bounds = native.sound_payloads(frames.buffers, frames.bounds, CRC32C)
    return None if bounds is None else Slices(frames.buffers, bounds)


def sound_edges(data: memoryview, reach: int, max_record_bytes: int) -> Sequence[int]:
    """0, and the end of each record at the head of ``data``, up to the first that needs a closer look.

    That is one which is damaged, too long or not wholly there, or which starts at ``reach`` or later.
    """
    if not native or not CRC32C:
        return (0,)
    edges = native.sound_edges(data, min(reach, len(data)), min(max_record_bytes, len(data)), CRC32C)
    return memoryview(edges).cast("I")


def read_columns(payloads: Sequence[Buffer], schema: Schema) -> dict[str, Sequence[Any]] | None:
    """``read_sample`` of each payload, as columns. Images, captions and arrays are not copied out of the payloads."""
    if not native:
        return None
    slices, (keys, features) = Slices.of(payloads), _features_of(schema)
    found = native.find_features(slices.buffers, slices.bounds, features, -1 if schema.caption is None else 0)
    kept = read_kept(slices, schema.keep) if schema.keep and found is not None else {}
    if found is None or kept is None:
        return None
    bounds = dict(zip(keys, found, strict=True))
    buffers, captions, names = slices.buffers, bounds.get("caption"), bounds.get("name")
    return {
        **({} if schema.image is None else {"image": Slices(buffers, bounds["image"])}),
        "caption": [[] for _ in range(len(slices))] if captions is None else TextLists(Slices(buffers, captions)),
        "name": [""] * len(slices) if names is None else native.decode_texts(buffers, names),
        **{key: Slices(buffers, bounds[key]) for key in schema.further_images},
        **kept,
    }


def split_features(
    payloads: Sequence[Buffer], schema: Schema, unwanted: Iterable[str], longest: int
) -> tuple[Sequence[str], Sequence[Buffer], list[bytes]] | None:
    """Each payload's name, its image, and for ``parse_features`` what is neither unwanted nor one long byte string."""
    if (columns := read_columns(payloads, _image_and_name(schema))) is None:
        return None
    slices = Slices.of(payloads)
    rest = native.other_features(slices.buffers, slices.bounds, tuple(map(str.encode, unwanted)), longest)
    return None if rest is None else (columns["name"], columns.get("image", [b""] * len(rest)), rest)


@lru_cache(16)
def _image_and_name(schema: Schema) -> Schema:
    return Schema(image=schema.image, caption=None, name=schema.name)


@lru_cache(16)
def _features_of(schema: Schema) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    """The columns' keys and their features' names. Any caption comes first, as the one column that holds lists."""
    names = {"caption": schema.caption, "image": schema.image, "name": schema.name}
    names |= {name: name for name in schema.further_images}
    wanted = {key: name.encode() for key, name in names.items() if name is not None}
    return tuple(wanted), tuple(wanted.values())
