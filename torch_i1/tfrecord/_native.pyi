"""The C extension. None means that it declines the chunk, whatever the reason."""

from typing import Any

from torch_i1.tfrecord.framing import Buffer

def sound_payloads(records: tuple[Buffer, ...], crc32_iscsi: int, /) -> list[Buffer] | None:
    """A slice of each record, once all checksums have matched. It takes the address of ISA-L's function."""

def read_columns(payloads: tuple[Buffer, ...], names: tuple[str, ...], forms: str, /) -> list[list[Any]] | None:
    """A column for each name, in the form that its letter says.

    "a" is all values, as a list of text. A single value is text with "t", bytes with "b", and a slice with "v".
    """
