"""Which keys a section may have, and what was meant by one that it may not."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable

from torch_i1.errors import ConfigError
from torch_i1.tables import plain_name


def keys_of(cls: Callable[..., object]) -> list[str]:
    return list(annotations_of(cls))


def annotations_of(cls: Callable[..., object]) -> dict[str, object]:
    """A constructor's named arguments, with those that a subclass passes on through ``**kwargs``."""
    found: dict[str, object] = {}
    for owner in getattr(cls, "__mro__", [cls])[: -1 if isinstance(cls, type) else None]:
        parameters = _signature(owner).parameters.values()
        for p in parameters:
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                found.setdefault(p.name, p.annotation)
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return found


def _signature(cls: Callable[..., object]) -> inspect.Signature:
    try:
        return inspect.signature(cls, eval_str=True)
    except (NameError, AttributeError, TypeError):  # a subclass's annotations may be for type checkers alone
        return inspect.signature(cls)


def nearest(key: object, known: Iterable[object], cutoff: float = 0.6) -> str | None:
    names = {plain_name(str(name)): str(name) for name in known}
    close = difflib.get_close_matches(plain_name(str(key)), names, n=1, cutoff=cutoff)
    return names[close[0]] if close else None


def advice(key: object, known: Collection[object], plural: str = "keys") -> str:
    if close := nearest(key, known):
        return f"Did you mean {close!r}?"
    return f"The {plural} are: {', '.join(map(str, known))}." if known else f"There are no {plural}."


def check_keys(given: Iterable[object], known: Collection[str], where: str) -> None:
    for key in given:
        if key not in known:
            hint = "Put a space after the colon." if ":" in str(key) else advice(key, known)
            raise ConfigError(f"{where} has an unknown key {key!r}. {hint}")
