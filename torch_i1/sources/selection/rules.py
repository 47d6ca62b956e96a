"""The arguments ``where``, ``exclude`` and ``join``, checked and frozen."""

import hashlib
import numbers
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeAlias

from torch_i1.base import checks
from torch_i1.base.options import PathOrUrl
from torch_i1.errors import ConfigError
from torch_i1.sources.listing.locations import HubLocation, LocalLocation, parse_source
from torch_i1.sources.selection.table import Table

RULES = ("exclude", "join", "where")
"""In the order in which they apply. A record counts as removed by the first that removes it."""

MAX_WHERE_CHARACTERS = 100_000
_FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")

ExcludeArgument: TypeAlias = PathOrUrl | Iterable[str | int] | None
JoinArgument: TypeAlias = Table | Sequence[Table] | None


@dataclass(frozen=True)
class Names:
    """A set of names or keys as one string of bytes, which a fork does not copy and a pickle takes at once."""

    digest: str
    count: int = field(compare=False)
    packed: bytes = field(compare=False, repr=False)
    """Sorted, so that ranks agree however their sets are ordered, and separated by zero bytes."""

    @classmethod
    def of(cls, entries: Iterable[object]) -> Self:
        # Sorting is much quicker on the order that was given, which is seldom random, than on a set's.
        names = sorted(dict.fromkeys(each if type(each) is str else _as_name(each) for each in entries))
        packed = "\0".join(names).encode(errors="replace")
        if names and (not names[0] or packed.count(0) >= len(names)):
            raise ConfigError("exclude holds an empty name, or one with a NUL character. Leave it out.")
        return cls(hashlib.sha256(packed).hexdigest(), len(names), packed)

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed.decode().split("\0") if self.count else ())


@dataclass(frozen=True)
class Rules:
    """What selects a source's records, and what is joined to them. It is false if there is no rule. Use ``of``."""

    where: str | None = None
    exclude: PathOrUrl | Names | None = field(default=None, repr=False)  # A URL may be signed.
    join: tuple[Table, ...] = ()

    @classmethod
    def of(cls, where: str | None = None, exclude: ExcludeArgument = None, join: JoinArgument = None) -> Self:
        """Checks what can be checked without reading anything. An iterable is consumed, and paths become absolute."""
        return cls(_check_where(where), _check_exclude(exclude), _check_join(join))

    def count_removed(self, verdicts: Sequence[int] | Counter[int]) -> dict[str, int]:
        """For each rule in use, from the number of records that have each of a ``Judge``'s codes."""
        return {rule: verdicts[code] for code, rule in enumerate(RULES, 1) if getattr(self, rule)}

    def __bool__(self) -> bool:
        return self.where is not None or self.exclude is not None or bool(self.join)


def _check_where(where: object) -> str | None:
    if where is None:
        return None
    if not isinstance(where, str) or not where.strip() or "\0" in where:
        raise checks.wrong("where", 'a SQL condition such as "score > 5", or None', where)
    if len(where) > MAX_WHERE_CHARACTERS:
        raise ConfigError(
            f"where has {len(where):,} characters, and the limit is {MAX_WHERE_CHARACTERS:,}. "
            'Give a long list of names to exclude, or join it as a Table with missing="drop".'
        )
    return where.strip()


def _check_exclude(exclude: object) -> PathOrUrl | Names | None:
    if exclude is None:
        return None
    if isinstance(exclude, str | os.PathLike):
        if not os.fspath(exclude).strip():
            raise ConfigError("exclude is an empty path. Give a text file's path, a list of names, or None.")
        return _fixed(exclude)
    if isinstance(exclude, bytes | Mapping) or not isinstance(exclude, Iterable):
        raise checks.wrong("exclude", "a text file's path, or an iterable of names or keys", exclude)
    names = exclude if isinstance(exclude, Names) else Names.of(exclude)
    return names if names.count else None


def _as_name(entry: object) -> str:
    if hasattr(entry, "as_py"):  # An item of a pyarrow column, as in dataset.catalog().
        entry = entry.as_py()
    if isinstance(entry, bool) or not isinstance(entry, str | numbers.Integral):
        raise checks.wrong("Each item of exclude", "a record's name or key", entry)
    return str(entry)


def _check_join(join: object) -> tuple[Table, ...]:
    tables = () if join is None else (join,) if isinstance(join, Table) else join
    if not isinstance(tables, list | tuple) or not all(isinstance(table, Table) for table in tables):
        raise ConfigError("join must be a Table(path, on=...), or a list of them.")
    kept = Counter(name for table in tables for name in table.keep)
    if twice := [name for name, count in kept.items() if count > 1]:
        raise ConfigError(f"Several tables keep {twice[0]!r}, and a batch has one value of that name. Keep only one.")
    return tuple(replace(table, path=_fixed(table.path)) for table in tables)


def _fixed(path: PathOrUrl) -> PathOrUrl:
    """A path that means the same after the program changes its working folder."""
    (location,) = parse_source(path)
    if isinstance(location, LocalLocation):
        return Path(location.path)
    # "lists/takedowns.txt" has the form of a Hub id, but is a file whose folder is mistyped.
    if isinstance(location, HubLocation) and location.guessed and location.repo.lower().endswith(_FILE_SUFFIXES):
        return Path(path).absolute()
    return path
