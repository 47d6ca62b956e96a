"""Flows of entries: ids, token files and audio files, listed in an index file or given directly."""

import os
import unicodedata
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch_i1.base.wording import some
from torch_i1.errors import ConfigError
from torch_i1.tables import Row, read_table
from torch_i1.tools.audit.codebook import Codebook
from torch_i1.tools.audit.encoder import AudioEncoder
from torch_i1.tools.audit.file_sets import files_at
from torch_i1.tools.audit.ids import Ids, Unusable, as_ids, written_ids
from torch_i1.tools.audit.tally import Reading, Tally
from torch_i1.tools.audit.token_files import TOKEN_SUFFIXES, load_token_file, places_for_tokens, require_file

_AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".sph")
_ABSENT = object()


class Entry(NamedTuple):
    where: str
    value: object
    problem: str | None = None
    hint: str = ""
    """Added to the finding if the entry's file is missing."""


@dataclass(frozen=True)
class Index:
    """One list of entries, and where its files are."""

    path: Path | None = None
    column: str | None = None
    """None is the first column of a file with no header."""
    entries: Sequence[object] = ()
    roots: tuple[Path, ...] = (Path(),)
    """Relative paths start at the first. Stored tokens may mirror any."""
    tokens_root: Path | None = None
    clip_names: bool = False
    """Whether every entry names a WAV file, with or without the suffix."""
    dtype: str | None = None
    """That of the ids in flat files."""

    def __iter__(self) -> Iterator[Entry]:
        if self.path is None:
            for number, value in enumerate(self.entries):
                yield from self._expanded(Entry(f"entry {number}", value))
            return
        if not os.path.isfile(self.path):
            raise ConfigError(f"The index {os.path.abspath(self.path)} is missing, or is not a file.")
        for number, row in enumerate(read_table(self.path, self.column)):
            could_be_header = self.column is None and number < 5
            hint = " (the index is read as having no header or title; if this line is one, remove it)"
            yield self._entry(row)._replace(hint=hint if could_be_header else "")

    def _expanded(self, entry: Entry) -> Iterator[Entry]:
        """A folder or a pattern stands for its token files, or for its audio files if it has none."""
        text = os.fspath(entry.value).strip() if isinstance(entry.value, str | os.PathLike) else ""
        if not text or "://" in text or written_ids(text) is not None or os.path.isfile(_locate(self, text)):
            yield entry
            return
        files = files_at(text, self.roots[0])
        if files is None:
            yield entry
            return
        families = (TOKEN_SUFFIXES, _AUDIO_SUFFIXES)
        suffixes = next((each for each in families if any(file.lower().endswith(each) for file in files)), None)
        if suffixes is None:
            yield entry._replace(problem=f"{text} is missing, or is a folder or pattern with no token or audio files")
            return
        if others := [file for file in files if not file.lower().endswith(suffixes)]:
            warnings.warn(f"{text}: {len(others):,} file(s) of other types are left out: {some(others)}.", stacklevel=1)
        yield from (entry._replace(value=Path(file)) for file in files if file.lower().endswith(suffixes))

    def _entry(self, row: Row) -> Entry:
        try:
            value = row.get(self.column or "0", _ABSENT)
        except ConfigError as error:
            return Entry(row.where, None, str(error).removeprefix(f"{row.where}: "))
        if row.problem or value is _ABSENT:
            return Entry(row.where, None, row.problem or f"the row has no {self.column!r}")
        if self.column is None and not value:
            return Entry(row.where, None, "the first column, which must name the entry, is empty")
        return Entry(row.where, value)


def read_entries(indexes: Sequence[Index], encoder: AudioEncoder, tally: Tally) -> Generator[Reading, None, None]:
    """The ids of the entries that the tally asks for. Each index is read twice: to count, and then to check."""
    tally.source = ", ".join(str(index.path) for index in indexes if index.path)
    shares = tally.choose([_count(index, tally) for index in indexes])
    tally.expected = sum(map(len, shares))
    for index, share in zip(indexes, shares, strict=True):
        # The index is read no further than its last chosen entry.
        for number, entry in zip(range(max(share, default=-1) + 1), index, strict=False):
            if number in share:
                yield _reading(index, entry, encoder, tally.codebook)


def _reading(index: Index, entry: Entry, encoder: AudioEncoder, codebook: Codebook) -> Reading:
    if entry.problem:
        return Reading("", entry.where, problem=entry.problem)
    name, own_name, value = "", "", entry.value
    try:
        if isinstance(value, str) and not index.clip_names:
            spelt_out = written_ids(value.strip())
            value = value if spelt_out is None else spelt_out
        if isinstance(value, str | os.PathLike):
            path = _locate(index, text := os.fspath(value).strip())
            name, own_name = str(path), text
            sequences = _from_file(index, path, encoder)
        else:
            sequences = [as_ids(value)]
        return Reading.of_stored(name, entry.where, list(map(codebook.check, sequences)))._replace(entry=own_name)
    except Unusable as error:
        problem = f"{error}{entry.hint if 'missing' in str(error) else ''}"
    except (OSError, ValueError, RecursionError) as error:
        problem = f"it cannot be read: {getattr(error, 'strerror', None) or error}"
    return Reading(name, entry.where, problem=problem, entry=own_name)


def _from_file(index: Index, path: Path, encoder: AudioEncoder) -> Iterable[Ids]:
    if path.suffix.lower() in TOKEN_SUFFIXES:
        return load_token_file(path, index.dtype)
    if index.tokens_root and not os.path.lexists(path):
        raise Unusable(f"the file is missing, and it has no stored tokens under {index.tokens_root}")
    require_file(path)
    if path.suffix.lower() not in _AUDIO_SUFFIXES:
        raise Unusable(
            f"{path.suffix or 'a file with no suffix'} is an unsupported type; "
            f"an entry's file is one of {' '.join(TOKEN_SUFFIXES + _AUDIO_SUFFIXES)}"
        )
    return [as_ids(encoder.encode(path))]


def _count(index: Index, tally: Tally) -> int:
    """How many entries can be read. Whatever stops the index, or leaves it empty, is a finding."""
    count = 0
    try:
        for _ in index:
            count += 1
        if not count and index.path:
            tally.problems.append(f"{index.path} has no entries.")
    except ConfigError as error:
        tally.problems.append(str(error))
    return count


def _locate(index: Index, text: str) -> Path:
    """The file that holds an entry's ids: its stored tokens if it has any, or else the one it names."""
    if not text:
        raise Unusable("the entry is empty")
    if "://" in text:
        raise Unusable("a URL is an unsupported type of entry; download the file, and give its path")
    # Windows separates folders with backslashes, and macOS stores an accent apart from its letter.
    slashed = text.replace("\\", "/")
    spellings = dict.fromkeys(
        [text, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)]
    )
    paths = (_file_for(index, _as_file_name(spelling)) for spelling in spellings)
    return next(filter(os.path.lexists, paths), None) or _file_for(index, _as_file_name(slashed))


def _as_file_name(text: str) -> str:
    """Under a locale that cannot spell a name, such as C, the file's name is still UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode())
    return text


def _file_for(index: Index, text: str) -> Path:
    path = index.roots[0] / os.path.expanduser(text)
    suffix = path.suffix.lower()
    if index.clip_names:
        is_bare = suffix != ".wav"
    else:
        is_bare = suffix not in TOKEN_SUFFIXES + _AUDIO_SUFFIXES and not os.path.lexists(path)
    if is_bare:
        path = Path(f"{path}.wav")
    if index.tokens_root is None:
        return path
    if path.suffix.lower() in TOKEN_SUFFIXES:
        beside_tokens = index.tokens_root / text
        return beside_tokens if not os.path.lexists(path) and os.path.lexists(beside_tokens) else path
    return next(filter(os.path.lexists, places_for_tokens(path, index.roots, index.tokens_root)), path)
