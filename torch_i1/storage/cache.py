"""The cache folder, which many processes and users may write at once."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

__all__ = ["default_cache_dir", "write_atomically"]


def default_cache_dir() -> Path:
    """``$XDG_CACHE_HOME/torch_i1``, or else ``~/.cache/torch_i1``. The folder may not exist yet."""
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "torch_i1")
    # A container may run as a user who has no home.
    return Path(tempfile.gettempdir(), f"torch_i1-{os.getuid()}")


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that appears at `path` whole, or not at all. Missing folders are made."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile, whose files only their owner can read.
    temporary = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
