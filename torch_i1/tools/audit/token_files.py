"""Finds and loads stored tokens. Loading a file never runs code from it."""

import contextlib
import hashlib
import math
import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_i1.base.wording import first_line
from torch_i1.tools.audit.ids import USUAL_NAMES, Ids, Unusable, as_ids, exact

TOKEN_SUFFIXES = (".pt", ".npy", ".safetensors", ".npz", ".bin")
FLAT_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
# A pretraining corpus is one file of many gigabytes, so a file that is larger than this is read in pieces.
_PIECE_BYTES = 4 * 2**20
_HEADERS = {b"\x93NUMPY": "a NumPy file; name it .npy", b"PK\x03\x04": "a zip archive; name it .pt or .npz"}


def places_for_tokens(audio: Path, roots: Sequence[Path], tokens_root: Path) -> Iterator[Path]:
    """Where an audio file's stored tokens may be, the likeliest first. The audio file itself need not exist."""
    # A link may lead out of the root, or the root may be known by another name.
    spellings: list[Callable[[Path], str]] = [os.path.abspath, os.path.realpath]
    for spell in spellings:
        path = Path(spell(audio))
        for root in map(spell, roots):
            if Path(root) in path.parents:
                for suffix in TOKEN_SUFFIXES:
                    yield tokens_root / path.relative_to(root).with_suffix(suffix)
    digest = hashlib.sha1(os.fsencode(os.path.realpath(audio)), usedforsecurity=False).hexdigest()
    yield tokens_root / digest[:2] / digest[2:4] / f"{digest}.pt"


def require_file(path: Path) -> None:
    """A folder is no entry, and opening a named pipe would wait for ever."""
    if not os.path.isfile(path):
        raise Unusable("it is not a regular file" if os.path.exists(path) else "the file is missing")
    with open(path, "rb") as file:
        head = file.read(32)
    if not head:
        raise Unusable("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise Unusable("the file is a Git LFS pointer; fetch it with `git lfs pull`")


def load_token_file(path: Path, dtype: str | None) -> Iterator[Ids]:
    """The file's sequences. Only an ``.npz`` can have several. ``dtype`` is that of a flat ``.bin``."""
    require_file(path)
    suffix = path.suffix.lower()
    if suffix == ".bin":
        yield _flat(path, dtype)
    elif suffix == ".npz":
        yield from _archived(path)
    else:
        with _explaining(path):
            value = _load(path)
        yield value if isinstance(value, Ids) else as_ids(value)


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ImportError as error:
        raise Unusable(f"reading it needs {error.name}; run: pip install 'torch_i1[audio]'") from None
    except Exception as error:  # a damaged file can fail anywhere in these loaders
        refused = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        if refused or "allow_pickle" in str(error):
            raise Unusable(
                "it holds pickled Python objects, which are not loaded as they could run code; "
                "save a plain tensor or array"
            ) from None
        detail = "" if isinstance(error, pickle.UnpicklingError) else f" ({first_line(error)})"
        raise Unusable(f"the file is damaged, or is not a {path.suffix} file{detail}") from None


def _load(path: Path) -> object:
    if path.suffix.lower() == ".npy":
        if path.stat().st_size > _PIECE_BYTES:
            # Mapping checks the header and the size. The map is not read, as its pages would stay in memory.
            mapped = np.lib.format.open_memmap(path, "r")
            if mapped.flags.c_contiguous:
                return Ids(mapped.shape, _pieces(path, mapped.offset, mapped.dtype, mapped.shape))
        with open(path, "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    if path.suffix.lower() == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    import torch

    return torch.load(path, map_location="cpu", weights_only=True)


def _archived(path: Path) -> Iterator[Ids]:
    """The array with a usual name, or else all: an archive is also how sequences of many lengths are kept."""
    with open(path, "rb") as file:
        with _explaining(path):
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        if not archive.files:
            raise Unusable("the archive is empty")
        for name in [name for name in archive.files if name in USUAL_NAMES] or archive.files:
            with _explaining(path):
                array = archive[name]
            try:
                yield as_ids(array)
            except Unusable as error:
                raise Unusable(f"in its array {name!r}, {error}") from None


def _flat(path: Path, dtype: str | None) -> Ids:
    with open(path, "rb") as file:
        head = file.read(8)
    for start, what in _HEADERS.items():
        if head.startswith(start):
            raise Unusable(f"it is not a flat file of ids, but {what}")
    if dtype is None:
        # Read with too narrow a type, an id that is out of range would pass as two that are not.
        raise Unusable("a flat file does not say its type; give --dtype or the flow's dtype, such as uint16")
    kind, size = np.dtype(dtype).newbyteorder("<"), path.stat().st_size
    if size % kind.itemsize:
        raise Unusable(f"its {size:,} bytes are no whole number of {dtype} ids; it is cut off, or of another type")
    shape = (size // kind.itemsize,)
    return Ids(shape, _pieces(path, 0, kind, shape))


def _pieces(path: Path, offset: int, dtype: "np.dtype[Any]", shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    total, step = math.prod(shape), max(1, _PIECE_BYTES // dtype.itemsize)
    with open(path, "rb") as file:
        file.seek(offset)
        for start in range(0, total, step):
            piece = np.fromfile(file, dtype, count := min(step, total - start))
            if len(piece) < count:
                raise Unusable("the file became shorter while it was read")
            yield exact(piece)
