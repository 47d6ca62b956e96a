"""Finding files on a mounted filesystem."""

import errno
import os
import stat
import threading
from functools import cache

from torch_i1.errors import SourceError
from torch_i1.sources.containers.names import is_parquet, is_picture, is_tar
from torch_i1.sources.listing.tree import Entry, Tree
from torch_i1.storage.local import LocalReader
from torch_i1.storage.shard import Shard
from torch_i1.tfrecord.tfds import is_shard_name


class LocalTree(Tree):
    is_local = True

    def __init__(self, retry_for: float) -> None:
        super().__init__(LocalReader(threading.Event(), retry_for, lambda: None, keep=False).read)
        self._real_folder = cache(os.path.realpath)

    def stat(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
                return None
            raise SourceError(f"{path}: {error.strerror}. Check its folder's permissions and disk.") from None
        if stat.S_ISDIR(status.st_mode):
            return Entry(path, True)
        # A pipe or a device has no size, and would pass for an empty shard.
        size = status.st_size if stat.S_ISREG(status.st_mode) else -1
        return Entry(path, False, size, str(status.st_mtime_ns))

    def children(self, folder: str) -> list[Entry]:
        try:
            # Entries made in order lie in order in memory, which saves a third of the time at a million pictures.
            names = sorted(os.listdir(folder))
        except OSError as error:
            raise SourceError(f"{folder}: {error.strerror}. Check its permissions and its disk.") from None
        prefix = os.path.join(folder, "")
        paths = [prefix + name for name in names]
        # A broken link with a shard's or a picture's name stays, to be reported if it is chosen.
        return [
            entry or Entry(path, False, -1)
            for path, name, entry in zip(paths, names, self.stat_all(paths), strict=True)
            if entry
            or any(test(name) for test in (is_shard_name, is_picture, is_tar, is_parquet))
            or name.endswith(".txt")
        ]

    def describe(self, path: str) -> str:
        return path

    def shard(self, entry: Entry) -> Shard:
        if entry.size < 0:
            raise SourceError(f"{entry.path} is a broken link, a pipe or a device. Put a file in its place.")
        return Shard(entry.path, entry.name, entry.size, entry.stamp)

    def real_folder(self, folder: str) -> str:
        return os.path.realpath(folder)

    def identity(self, shard: Shard) -> str:
        # Links to one file under several names are deliberate, as in the Hub's cache.
        return f"{self._real_folder(os.path.dirname(shard.path))}/{shard.name}"
