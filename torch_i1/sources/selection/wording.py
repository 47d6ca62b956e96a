"""Phrases that several messages share."""

import difflib
from collections.abc import Collection, Iterable, Mapping

_COLUMNS_SHOWN = 30


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"{name!r:.200}" for name in names)


def no_such_column(start: str, name: str, known: Collection[str]) -> str:
    names = list(dict.fromkeys(known))
    rest = f" and {len(names) - _COLUMNS_SHOWN:,} more" if names[_COLUMNS_SHOWN:] else ""
    close = difflib.get_close_matches(name, names, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "Name one of those."
    return f"{start} {name!r}. The columns are {quoted(names[:_COLUMNS_SHOWN])}{rest}. {advice}"


def selection_summary(label: str, selected: int, total: int, removed: Mapping[str, int]) -> str:
    counts = ", ".join(f"{rule} removed {count:,}" for rule, count in removed.items())
    return f"{label}: {selected:,} of {total:,} records are selected" + f"; {counts}" * bool(counts)
