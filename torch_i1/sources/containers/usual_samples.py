"""A short cut from the sample that img2dataset writes to its payload. ``item_of`` and ``payload_of`` are the reference.

The rules take a dozen calls for each record, all with the GIL, which would cost a tenth of the loader's speed.
"""

import json
from collections.abc import Sequence
from functools import lru_cache

from torch_i1.base.choices import Choices
from torch_i1.base.packed import Buffer
from torch_i1.sources.containers.held_out import warn_of_column, warn_of_folder
from torch_i1.sources.containers.names import NAME_COLUMN, PICTURE_SUFFIXES
from torch_i1.sources.containers.parts import MAX_TEXT_FILE_BYTES, taken_names
from torch_i1.storage import Shard
from torch_i1.tables.text import plain_text

try:
    import torch_i1.sources.containers.native as native
except ImportError:
    native = None  # type: ignore[assignment]

USUAL_CHOICES = Choices()
"""The short cut is for shards with these alone."""

_TAKEN = taken_names(("image",))
_decode = json.JSONDecoder().raw_decode


def usual_payloads(shards: Sequence[Shard], records: Sequence[Buffer], max_record_bytes: int) -> list[bytes | None]:
    """``Scanner.unpack``'s payload for each record that is a usual sample of a tar, and None for any other."""
    payloads: list[bytes | None] = []
    choices, are_usual = None, False
    for shard, record in zip(shards, records, strict=True):
        if shard.choices is not choices:  # A source's shards share theirs, and comparing them takes time.
            choices, are_usual = shard.choices, shard.choices == USUAL_CHOICES
        is_tried = native and are_usual and shard.container == "tar" and len(record) <= max_record_bytes
        split = native.split_sample(record, True) if is_tried else 0
        payloads.append(None if isinstance(split, int) else usual_payload(split[1], split[2], split[3], shard.path))
    return payloads


def usual_payload(key: str, rests: tuple[str, ...], contents: Sequence[bytes], tar: str) -> bytes | None:
    """None unless the sample is one picture, a caption of one line, and a JSON object whose names need no change."""
    if not (places := _places(rests)):
        return None
    picture, text, description = contents[places[0]], contents[places[1]], contents[places[2]]
    if len(text) + len(description) > MAX_TEXT_FILE_BYTES:
        return None
    caption, source = (plain_text(text) or "").strip(), plain_text(description) or ""
    try:
        fields, end = _decode(source)
    except (ValueError, RecursionError):
        return None
    if not caption or "\n" in caption or source[end:].strip("\n") or type(fields) is not dict:
        return None
    if fields.pop("caption", caption) != caption or not _TAKEN.isdisjoint(fields):
        return None
    warn_of_folder(key, tar)
    warn_of_column(fields, tar)
    fields["image"], fields[NAME_COLUMN], fields["caption"] = picture, key.removeprefix("./"), caption
    return native.serialize_plain(fields)


@lru_cache(16)
def _places(rests: tuple[str, ...]) -> tuple[int, ...] | None:
    pictures = [rest for rest in rests if rest in PICTURE_SUFFIXES]
    if len(pictures) != 1 or sorted(rests) != sorted((*pictures, "txt", "json")):
        return None
    return tuple(map(rests.index, (*pictures, "txt", "json")))
