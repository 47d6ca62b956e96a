"""A list with one name a line, as an editor or a spreadsheet saves it."""

import re
from collections.abc import Iterator

from torch_i1.errors import ConfigError
from torch_i1.tables.delimited import EXCEL_HINT, QUOTED, within_limit
from torch_i1.tables.text import read_lines

_QUOTED = re.compile(rf"({QUOTED})[\s,;|]*")
# What a copy from a web page or a chat leaves around a name.
_INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff"


def read_names(path: str) -> Iterator[str]:
    """Each name, without the spaces and the quotes around it. Blank lines and ``# comments`` are passed over.

    Names may hold commas and semicolons, so only a tab, or those in a ``.csv`` file, show a second column. That
    raises ``ConfigError``: read as part of the name, it would keep every line from matching.
    """
    is_csv = path.lower().endswith(".csv")
    further_cell = re.compile(r"[\t,;|]" if is_csv else rf"\t|^{QUOTED} *[,;]")
    for number, line in within_limit(path, enumerate(read_lines(path), 1)):
        text = line.strip().strip(_INVISIBLE).strip()
        if quoted := _QUOTED.fullmatch(text):
            name = quoted[1][1:-1].replace('""', '"')
        else:
            # A sheet with a stray cell somewhere ends every row with a delimiter.
            name = text.rstrip(",;|\t ") if is_csv else text
        if not text.strip(",;|\t ") or text == "#" or text.startswith("# ") or EXCEL_HINT.fullmatch(text):
            continue
        if "\0" in name:
            raise ConfigError(f"{path}, line {number}: the line has zero bytes in it, so it is damaged. Remove them.")
        if not quoted and (further_cell.search(name) or name.startswith(('["', '{"')) or name in ("[", "{")):
            raise ConfigError(
                f"{path}, line {number}: {text!r:.120} looks like several columns, or JSON. "
                "Save only the names, one a line, in a .txt file."
            )
        if name:
            yield name
