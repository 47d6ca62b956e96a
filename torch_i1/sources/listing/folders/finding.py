"""Finding a file by the path that it had on another system, and a picture's text files."""

import posixpath
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import product

from torch_i1.errors import SourceError
from torch_i1.sources.listing.tree import Entry, Tree

# Windows hides a suffix that it knows, so people type it a second time.
_SUFFIXES = {"txt": (".txt", ".caption", ".txt.txt"), "json": (".json",)}


def _folded(path: str) -> str:
    """A path as macOS and Windows compare it."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()


class Files:
    """Those that were listed, with all others of their folders. For any further path it asks the tree."""

    def __init__(self, tree: Tree, entries: Iterable[Entry] = ()) -> None:
        self.tree = tree
        self.used: set[str] = set()
        """The paths of the files that have been found."""
        self._by_folded_path: dict[str, list[Entry]] = {}
        self._folders: set[str] = set()
        for entry in entries:
            path = _normal(entry.path)
            self._by_folded_path.setdefault(_folded(path), []).append(entry)
            self._folders.add(path.rpartition("/")[0])
        # A lookup among millions of paths misses the processor's cache, so suffixes that no file has are not tried.
        self._listed_suffixes = {
            kind: [suffix for suffix in suffixes if any(path.endswith(suffix) for path in self._by_folded_path)]
            for kind, suffixes in _SUFFIXES.items()
        }

    def find(self, path: str) -> Entry | None:
        """The file at exactly this path, or else the only one that differs in case, accents' form or slashes."""
        slashed = path.replace("\\", "/")
        return self._use(
            self._exact(path) or (self._exact(slashed) if slashed != path else None) or self._like(slashed)
        )

    def texts_of(self, picture: Entry) -> dict[str, Entry]:
        """``cat.jpg.txt`` or ``cat.txt``, and likewise its JSON. A ``Cat.jpg`` beside ``cat.jpg`` gets neither."""
        path = _normal(picture.path)
        folded, found = _folded(path), {}
        alike = self._by_folded_path.get(folded)
        stems = (path, folded), (path.rpartition(".")[0], folded.rpartition(".")[0])
        for kind, suffixes in (self._listed_suffixes if alike else _SUFFIXES).items():
            for (stem, folded_stem), suffix in product(stems, suffixes):
                if alike and folded_stem + suffix not in self._by_folded_path:
                    continue
                if entry := self._exact(stem + suffix) or (None if alike and alike[1:] else self._like(stem + suffix)):
                    found[kind] = entry
                    self.used.add(entry.path)
                    break
        return found

    def _use(self, entry: Entry | None) -> Entry | None:
        if entry:
            self.used.add(entry.path)
        return entry

    def _exact(self, path: str) -> Entry | None:
        normal = _normal(path)
        for entry in self._by_folded_path.get(_folded(normal), ()):
            if entry.path == normal or _normal(entry.path) == normal:
                return entry
        folder, _, name = normal.rpartition("/")
        if folder not in self._folders or name.startswith("."):
            with suppress(SourceError):
                found = self.tree.stat(normal)
                return None if found is None or found.is_folder else found
        return None

    def _like(self, path: str) -> Entry | None:
        alike = self._by_folded_path.get(_folded(_normal(path)), [])
        return alike[0] if len(alike) == 1 else None


def _normal(path: str) -> str:
    return posixpath.normpath(path) if "./" in path or "//" in path else path


def relative(path: str, root: str) -> str:
    """As ``relpath``, which is slow and asks for the working folder."""
    prefix = root.rstrip("/") + "/" if root else ""
    if path.startswith(prefix) and "./" not in (rest := path[len(prefix) :]):
        return rest
    return posixpath.relpath(path, root or ".")
