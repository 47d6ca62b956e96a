"""DuckDB, with no access to files, the network or extensions, and never open across a fork."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from torch_i1.base.parallel import default_threads

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY_LIMIT = "768MB"
_MAX_SORTING_THREADS = 4  # Each needs its own share of the memory limit.


class _Connections:
    """Connecting takes ten times as long as judging a block, so one database stays open until the process forks."""

    def __init__(self) -> None:
        self.change = threading.Condition()
        self.shared: DuckDBPyConnection | None = None
        self.users = self.waiting_forks = 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self.change:
            self.users += 1
        try:
            yield
        finally:
            with self.change:
                self.users -= 1
                self.change.notify_all()

    def close_and_hold(self) -> None:
        self.change.acquire()
        self.waiting_forks += 1
        try:
            self.change.wait_for(lambda: not self.users)
        finally:
            self.waiting_forks -= 1
            self.change.notify_all()
        if self.shared is not None:
            self.shared.close()
            self.shared = None


_connections = _Connections()
os.register_at_fork(
    before=_connections.close_and_hold,
    after_in_parent=lambda: _connections.change.release(),
    after_in_child=lambda: _Connections.__init__(_connections),
)


@contextmanager
def between_forks() -> Iterator[None]:
    """A fork waits for this work, and more of it waits for the fork. It must not be nested.

    Without pandas, older pyarrow tries to import it at each conversion. A child that was forked meanwhile would
    wait for that import's lock for ever.
    """
    with _connections.change:
        _connections.change.wait_for(lambda: not _connections.waiting_forks)
    with _connections.in_use():
        yield


@contextmanager
def cursor() -> Iterator["DuckDBPyConnection"]:
    """For work on rows in hand, which runs on the calling thread. Any number of threads may have one."""
    with _connections.in_use():
        with _connections.change:
            if _connections.shared is None:
                _connections.shared = _connect(threads=1, spill="")
            own = _connections.shared.cursor()
        with own:
            yield own


@contextmanager
def sorter(spill: Path) -> Iterator["DuckDBPyConnection"]:
    """For work on more rows than fit in memory, which overflow into the folder ``spill``."""
    with _connections.in_use(), _connect(min(default_threads(), _MAX_SORTING_THREADS), str(spill)) as connection:
        yield connection


def close() -> None:
    """Frees the shared database's threads and memory, unless it is in use. It opens again when it is needed."""
    with _connections.change:
        if not _connections.users:
            _connections.close_and_hold()
            _connections.change.release()


def _connect(threads: int, spill: str) -> "DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "threads": threads,
            "temp_directory": spill,
        }
    )
    # Ranks must agree on what a date in a condition means, wherever their machines stand.
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    ).fetchall()
    return connection
