"""The type of a CSV file's column, told from all of its cells. Only using this module imports pyarrow."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch_i1.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa

# How spreadsheets, pandas and R leave a number out. In a column of text, only an empty cell is missing.
_MISSING = r"(?i)^(|-|na|n/a|#n/a|<na>|nan|null|none|#(div/0|value|num|ref|null)!|#name\?)$"
# A leading zero marks a code such as 007, and 19 digits or more mark an id that no number type would keep whole.
_WHOLE = r"(0|[1-9]\d{0,17})"
_SPACES = " '\u00a0\u202f\u2019"
_LOCAL_DATE = re.compile(
    r"(\d\d?[-./ ](\d\d?|[A-Za-z]{3,9})[-./ ](\d\d){1,2}|\d{4}[./]\d\d?[./]\d\d?|[A-Za-z]{3,9} \d\d?, \d{4})"
    r"( \d\d?:.*)?"
)
_SIGN, _EXPONENT = "[-+\u2212]?", r"([eE][-+]?\d+)?"


@dataclass(frozen=True)
class Spelling:
    """One way to write a column's values."""

    dtype: str
    """A NumPy type's name, or ``"text"``."""
    pattern: str = ""
    grouping: str = ""
    """The characters that may stand between thousands."""

    def read(self, cells: "pa.Array") -> "pa.Array":
        import pyarrow as pa
        import pyarrow.compute as pc

        if self.dtype == "text":
            return pc.if_else(pc.equal(cells, ""), None, cells)
        cells = pc.if_else(pc.match_substring_regex(cells, _MISSING), None, cells)
        cells = pc.replace_substring_regex(cells, rf"^\+|[{self.grouping}{_SPACES}]", "")
        cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-")
        return cells.cast(pa.type_for_alias(self.dtype))


def _number(decimal: str, grouping: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{grouping}{_SPACES}]\d{{3}})+"
    return rf"^{_SIGN}((({_WHOLE}|{grouped})([{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}|(?i:inf|infinity))$"


TEXT = Spelling("text")
_FLAG = Spelling("bool", r"(?i)^(true|false)$")
_INTEGER = Spelling("int64", rf"^{_SIGN}{_WHOLE}$")
_POINT = Spelling("float64", _number(".", ","), ",")
_COMMA = Spelling("float64", _number(",", "."), ".")


def find_spelling(column: Iterable["pa.Array"], where: str, *, points_may_group: bool) -> tuple[Spelling, str | None]:
    """The spelling that fits every cell, and for text among numbers the first cell that is no number.

    Raises ``ConfigError`` if commas could mark either thousands or decimals, or points could in a file where
    ``points_may_group``. ``where`` names the column.
    """
    import pyarrow.compute as pc

    fitting = [_FLAG, _INTEGER, _POINT, _COMMA]
    numbers, in_doubt = 0, None
    for cells in map(_filled, column):
        if not len(cells):
            continue
        fits = {spelling: pc.match_substring_regex(cells, spelling.pattern) for spelling in fitting}
        fitting = [spelling for spelling, fit in fits.items() if fit.false_count == 0]
        if not fitting:
            return TEXT, _stray(cells, fits.values(), numbers)
        numbers += len(cells)
        marked = cells.filter(pc.match_substring_regex(cells, "[,.]" if points_may_group else ","))
        in_doubt = in_doubt or next(iter(marked[:1].to_pylist()), None)
    if in_doubt and fitting == [_POINT, _COMMA]:
        mark = "comma" if "," in in_doubt else "point"
        raise ConfigError(
            f"{where}: the {mark} in {in_doubt!r} could mark thousands or decimals. "
            "Save the table with commas between cells, decimal points, and nothing between thousands."
        )
    return fitting[0] if numbers else TEXT, None


def find_stray(cells: "pa.Array") -> str | None:
    """In a column of text that is mostly numbers, the first cell that is none."""
    import pyarrow.compute as pc

    cells = _filled(cells)
    return _stray(cells, [pc.match_substring_regex(cells, _POINT.pattern)], 0)


def find_local_date(cells: "pa.Array") -> str | None:
    """The first cell, if it is a date that does not sort as text, such as 31/01/2024."""
    return next((cell for cell in _filled(cells)[:1].to_pylist() if _LOCAL_DATE.fullmatch(cell)), None)


def has_decimal_comma(cells: "pa.Array") -> bool:
    """Whether any cell is a number that can only be read with a decimal comma."""
    import pyarrow.compute as pc

    with_comma = cells.filter(pc.match_substring_regex(cells, _COMMA.pattern))
    with_comma = with_comma.filter(pc.match_substring(with_comma, ","))
    return bool(pc.match_substring_regex(with_comma, _POINT.pattern).false_count)


def is_code(cell: str) -> bool:
    """Digits that are no number, such as 007, are text on purpose."""
    return cell.isascii() and cell.isdigit()


def means_no_number(cell: object) -> bool:
    return isinstance(cell, str) and re.fullmatch(_MISSING, cell) is not None


def _filled(cells: "pa.Array") -> "pa.Array":
    import pyarrow.compute as pc

    return cells.filter(pc.invert(pc.match_substring_regex(cells, _MISSING)))


def _stray(cells: "pa.Array", fits: Iterable["pa.Array"], numbers_before: int) -> str | None:
    import pyarrow.compute as pc

    best = max(fits, key=lambda fit: fit.true_count)
    is_mostly_numbers = numbers_before + best.true_count >= best.false_count > 0
    return cells.filter(pc.invert(best))[0].as_py() if is_mostly_numbers else None
