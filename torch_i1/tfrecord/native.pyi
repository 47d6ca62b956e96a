"""The C extension. None means that it declines the chunk, whatever the reason.

Each function but ``sound_edges`` takes the two parts of a ``Slices``.
The bytes that it returns are new bounds in the same buffers.
"""

from torch_i1.tfrecord.framing import Buffer

def sound_payloads(buffers: tuple[Buffer, ...], bounds: bytes | None, crc32_iscsi: int, /) -> bytes | None:
    """Each record's payload, once all checksums have matched. It takes the address of ISA-L's function."""

def sound_edges(data: Buffer, reach: int, max_record_bytes: int, crc32_iscsi: int, /) -> bytes:
    """``chunks.sound_edges`` as native unsigned 32-bit integers. It looks at the first 2 GiB only."""

def find_features(
    buffers: tuple[Buffer, ...], bounds: bytes | None, names: tuple[bytes, ...], listed: int, /
) -> list[bytes] | None:
    """For each name, the one value that every payload must have. For ``names[listed]``, the whole BytesList."""

def other_features(
    buffers: tuple[Buffer, ...], bounds: bytes | None, names: tuple[bytes, ...], longest: int, /
) -> list[bytes] | None:
    """Each payload's ``Features`` message, without these and without any single byte string of over ``longest``."""

def find_kept(
    buffers: tuple[Buffer, ...], bounds: bytes | None, names: tuple[bytes, ...], /
) -> list[tuple[int, int, bytes | None, bytes]] | None:
    """``names`` are pairs: a feature, and the one that would give its type as a tensor.

    For each pair: the three parts of kept.h's ``Form``, which all payloads must share, and the contents' bounds.
    """

def copy_rows(buffers: tuple[Buffer, ...], bounds: bytes | None, varints: bool, out: memoryview, /) -> None:
    """Fills ``out`` with rows of one length: their bytes, or their packed varints as native 64-bit integers."""

def copy_end_to_end(buffers: tuple[Buffer, ...], bounds: bytes | None, out: memoryview, /) -> None: ...
def copy_values(buffers: tuple[Buffer, ...], bounds: bytes | None, /) -> list[bytes | list[bytes]]:
    """Each BytesList's only value, or else a list of its values."""

def choose_texts(
    buffers: tuple[Buffer, ...], bounds: bytes | None, shortest_first: bool, among: int, draws: bytes, /
) -> bytes | None:
    """One value of each BytesList, as a ``Policy`` picks it with a native 64-bit word."""

def split_cells(buffers: tuple[Buffer, ...], bounds: bytes | None, separator: bytes, /) -> tuple[bytes, bytes]:
    """A new buffer, and the bounds in it of a BytesList for each cell: its texts between separators, if not empty."""

def decode_texts(buffers: tuple[Buffer, ...], bounds: bytes | None, /) -> list[str]: ...
def decode_lists(buffers: tuple[Buffer, ...], bounds: bytes | None, /) -> list[list[str]]: ...
