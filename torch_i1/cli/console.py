"""What commands print. Users' text passes through here, so that it cannot steer the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sized
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

_JSON_VERSION = 1
# Control characters, line separators, overrides of the writing direction, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """``text`` on one line, with its control characters spelt out."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def say(*lines: object) -> None:
    """Print each argument as one line of stdout, above any progress bar."""
    text = "".join(printable(line) + "\n" for line in lines or [""])
    if sys.stdout.isatty():
        from tqdm import tqdm

        tqdm.write(text, file=sys.stdout, end="")
    else:
        sys.stdout.write(text)


def say_json(**fields: object) -> None:
    print(json.dumps({"version": _JSON_VERSION, **fields}, indent=1))


def table(rows: Iterable[tuple[str, object]], indent: int = 2) -> list[str]:
    """Lines with their values in one column. Rows whose value is None are left out."""
    shown = [(printable(label), value) for label, value in rows if value is not None]
    width = max((len(label) for label, _ in shown), default=0)
    return [f"{' ' * indent}{label:{width}}  {value}".rstrip() for label, value in shown]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def left_out(problems: Sized) -> str:
    """The end of a command's last line."""
    return f" Left out: {len(problems):,}, listed above." if len(problems) else ""


def byte_size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.{0 if unit == 'bytes' or count >= 99.95 else 1}f} {unit}"


def complain(message: object) -> None:
    """Print a message, which may have several lines, on stderr."""
    print(*map(printable, str(message).split("\n")), sep="\n", file=sys.stderr)


def progress(description: str, total: float | None = None, *, shown: bool = True, **options: Any) -> "tqdm[NoReturn]":
    """A bar on stderr if that is a terminal, and a silent one otherwise. ``options`` are tqdm's."""
    from tqdm import tqdm

    options = {"leave": False, "dynamic_ncols": True, **options}
    return tqdm(desc=printable(description), total=total, file=sys.stderr, disable=None if shown else True, **options)


def byte_progress(description: str, total: int, *, shown: bool = True) -> "tqdm[NoReturn]":
    return progress(description, total, shown=shown, unit="B", unit_scale=True)
