"""Exact byte ranges from local and remote shards."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

from torch_i1.errors import ReadError
from torch_i1.storage.local import LocalReader
from torch_i1.storage.shard import Shard

__all__ = ["RangeReader"]


class RangeReader:
    """Reads for any number of threads. Make it in the process that uses it."""

    def __init__(
        self,
        *,
        storage_options: Mapping[str, Any] | None = None,
        retry_for: float = 900.0,
        on_retry: Callable[[], None] | None = None,
    ) -> None:
        self._cancelled = threading.Event()
        self._local = LocalReader(self._cancelled, retry_for, on_retry or (lambda: None))

    def read(self, shard: Shard, start: int, stop: int) -> bytes:
        """Exactly the bytes from `start` up to `stop`, or else a ReadError or a SourceError."""
        if not 0 <= start <= stop <= shard.size:
            raise ReadError(
                f"{shard.path} has {shard.size:,} bytes, so {start:,} to {stop:,} cannot be read."
            )
        if self._cancelled.is_set():
            raise ReadError(f"{shard.path}: the read was cancelled.")
        return self._local.read(shard, start, stop)

    def cancel(self) -> None:
        """Make running and later reads raise ReadError."""
        self._cancelled.set()

    def close(self) -> None:
        """Cancel, and release all descriptors, connections and threads."""
        self.cancel()
        self._local.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
