"""Checking and parsing a whole chunk of sound, regular records in C.

Each function gives None for any other chunk, and where the extension was not built. The caller then goes record by
record, through ``find_problem`` or ``read_sample``, which are the reference and which word all errors.
"""

from typing import Any

from torch_i1._isal import find_addresses
from torch_i1.tfrecord.framing import Buffer
from torch_i1.tfrecord.schema import Schema

try:
    import torch_i1.tfrecord._native as _native
except ImportError:
    _native = None  # type: ignore[assignment]

_CRC32C = find_addresses("crc32_iscsi")


def sound_payloads(records: tuple[Buffer, ...]) -> list[Buffer] | None:
    """Checks both checksums of each record, without the GIL."""
    return _native.sound_payloads(records, _CRC32C[0]) if _native and _CRC32C else None


def read_columns(payloads: tuple[Buffer, ...], schema: Schema, *, lend_images: bool) -> dict[str, list[Any]] | None:
    """``read_sample`` of each payload, as columns. Lent images are slices of the payloads, and not copies."""
    if not _native or schema.keep or schema.image is None:
        return None
    image_form = "v" if lend_images else "b"
    wanted = [("image", schema.image, image_form), ("caption", schema.caption, "a"), ("name", schema.name, "t")]
    wanted += [(name, name, image_form) for name in schema.extra_images]
    keys, names, forms = zip(*(column for column in wanted if column[1] is not None), strict=True)
    found = _native.read_columns(payloads, names, "".join(forms))
    if found is None:
        return None
    columns = dict(zip(keys, found, strict=True))
    return {key: columns.get(key) or [[] if form == "a" else "" for _ in payloads] for key, _, form in wanted}
