"""CSV and its kin: finds the delimiter and the header, and keeps one bad row from swallowing the next."""

import collections
import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from torch_i1.errors import ConfigError
from torch_i1.tables.row import Key, Row

_DELIMITERS = ",;\t|"
_LINES_TO_SEARCH = 100
MAX_LINE_CHARACTERS = 2**24
QUOTED = r'"[^"]*(?:""[^"]*)*"'
"""A cell in quotes. Matched a character at a time, a long one would take a hundred times its size in memory."""
EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_AFTER_FIRST_CELL = re.compile(rf" *(?:{QUOTED} *|[^{_DELIMITERS}]*)([{_DELIMITERS}])")

Line = tuple[int, str]


class _Record(NamedTuple):
    line: int
    cells: list[str]
    problem: str | None = None


def read_delimited(path: str, lines: Iterator[Line], key: Key | None) -> Iterator[Row]:
    lines = within_limit(path, lines)
    head = list(itertools.islice(lines, _LINES_TO_SEARCH))
    delimiters = _DELIMITERS
    if hint := EXCEL_HINT.fullmatch(head[0][1]):
        head, delimiters = head[1:], hint[1]
    if key is None:
        head = list(itertools.dropwhile(lambda line: line[1].startswith("# ") or line[1].isspace(), head))
        for record in _records(path, itertools.chain(head, lines), _first_delimiter(head, delimiters)):
            yield Row(path, record.line, {str(n): cell for n, cell in enumerate(record.cells)}, record.problem)
        return
    delimiter, header = _find_header(path, head, delimiters, key)
    names = _column_names(path, header)
    for record in _records(path, itertools.chain(head, lines), delimiter):
        # Tables that were joined repeat their header.
        if record.line > header.line and record.cells != header.cells:
            yield _row(path, record, names, delimiter)


def within_limit(path: str, lines: Iterable[Line]) -> Iterator[Line]:
    for line in lines:
        if len(line[1]) > MAX_LINE_CHARACTERS:
            raise ConfigError(
                f"{path}, line {line[0]}: the line has {len(line[1]):,} characters, and the limit is "
                f"{MAX_LINE_CHARACTERS:,}. Check that the file has a line for each row."
            )
        yield line


def _first_delimiter(head: list[Line], delimiters: str) -> str:
    """Whichever ends the first cell of most lines: later cells may be prose, with any punctuation."""
    matches = (_AFTER_FIRST_CELL.match(text) for _, text in head)
    votes = collections.Counter(match[1] for match in matches if match)
    return max(delimiters, key=votes.__getitem__)


def _find_header(path: str, head: list[Line], delimiters: str, key: Key) -> tuple[str, _Record]:
    """The delimiter and the header: of all ways to split the first lines, the best one that shows the key column."""
    readings = {delimiter: list(_records(path, head, delimiter)) for delimiter in delimiters}
    candidates = [
        (delimiter, record) for delimiter, records in readings.items() for record in records if key.among(record.cells)
    ]
    if not candidates:
        records = readings[_first_delimiter(head, delimiters)] or [_Record(1, [])]
        widest = max(records[:10], key=_filled)
        raise key.missing(path, widest.line, widest.cells)

    def fit(candidate: tuple[str, _Record]) -> tuple[bool, int, int]:
        delimiter, record = candidate
        return _filled(record) > 1, -record.line, delimiter == _first_delimiter(head, delimiters)

    # A title may be the key's name and nothing else, so a line with further names is the better header.
    return max(candidates, key=fit)


def _filled(record: _Record) -> int:
    return sum(map(bool, record.cells))


def _column_names(path: str, header: _Record) -> list[str]:
    names = [name or f"column {number}" for number, name in enumerate(header.cells, 1)]
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"{path}, line {header.line}: {count} columns are named {name!r}. Rename them.")
    return names


def _row(path: str, record: _Record, names: list[str], delimiter: str) -> Row:
    problem = record.problem
    if any(record.cells[len(names) :]):
        problem = (
            f"the row has {len(record.cells)} cells and the header has {len(names)}; "
            f"put double quotes around a cell that holds {delimiter!r}"
        )
    if problem:
        return Row(path, record.line, {}, problem)
    cells = dict(itertools.zip_longest(names, record.cells[: len(names)], fillvalue=""))
    return Row(path, record.line, cells, delimiter=delimiter)


def _records(path: str, lines: Iterable[Line], delimiter: str) -> Iterator[_Record]:
    """The records that are not blank. After a quote that never closes, it goes on from the next line."""
    source = iter(lines)
    # Lines that an unclosed quote swallowed, to be read again as records of their own.
    again: collections.deque[Line] = collections.deque()

    def take() -> Line | None:
        return again.popleft() if again else next(source, None)

    def continuation(taken: list[Line]) -> Iterator[str]:
        while line := take():
            taken.append(line)
            yield line[1]

    while line := take():
        number, text = line
        taken: list[Line] = []
        try:
            cells = _split(text, continuation(taken), delimiter)
        except csv.Error as error:
            if "limit" in str(error) and (not taken or _closes(f"{path}, line {number}", taken, take, delimiter)):
                problem = f"a quoted cell is longer than {csv.field_size_limit():,} characters; use JSON Lines"
            else:
                again.extendleft(reversed(taken))
                problem = "a double quote opens a cell and nothing closes it; close it, or remove it"
            yield _Record(number, [], problem)
            continue
        cells = [cell.strip() for cell in cells]
        if "\0" in text:
            yield _Record(number, [], "the row has zero bytes in it, so it is damaged; remove them")
        elif any(cells):
            yield _Record(number, cells)


def _closes(where: str, taken: list[Line], take: Callable[[], Line | None], delimiter: str) -> bool:
    """Whether the next quote ends a cell that is too long. Then the lines up to it, now ``taken``, are no rows."""
    characters = 0
    while (quote := (text := taken[-1][1].replace('""', "")).find('"')) < 0:
        if (characters := characters + len(text)) > MAX_LINE_CHARACTERS:
            raise ConfigError(
                f"{where}: a double quote opens a cell, and nothing closes it within the limit of "
                f"{MAX_LINE_CHARACTERS:,} characters. Close it, or remove it."
            )
        if (line := take()) is None:
            return False
        taken.append(line)
    return text[quote + 1 :].lstrip(" ")[:1] in ("", "\n", delimiter)


def _split(text: str, continuation: Iterator[str], delimiter: str) -> list[str]:
    """The cells of the record that starts on this line. A quoted line break takes more lines from ``continuation``."""
    if '"' not in text:
        return text.split(delimiter)
    # Tools that never quote write a cell such as `"Stop" on a sign` as it is.
    bare = text.split(delimiter)
    if all(cell.count('"') % 2 == 0 for cell in bare):
        return [_unquoted(cell.strip()) for cell in bare]
    options = {"delimiter": delimiter, "skipinitialspace": True, "strict": True}
    try:
        return next(csv.reader([text], **options))  # type: ignore[arg-type]
    except csv.Error:
        # Spaces after a closing quote only line the columns up.
        tidy = re.sub(rf'(?<!")((?:"")*") +(?={re.escape(delimiter)}|$)', r"\1", text)
        return next(csv.reader(itertools.chain([tidy], continuation), **options))  # type: ignore[arg-type]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(QUOTED, cell) else cell
