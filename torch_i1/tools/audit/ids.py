"""From any container of ids to an array of exact integers."""

import json
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_i1.base.wording import first_line

USUAL_NAMES = ("audio_codes", "codes", "tokens", "token_ids", "input_ids", "ids")
_SPEECH_UNITS = re.compile(r"(?:\s*<\|speech_-?\d+\|>)+\s*")
_NUMBER = r"(?:[-+]?\d+(?:\.\d*)?|(?i:nan))"
_NUMBERS = re.compile(rf"{_NUMBER}(?:[\s,;]+{_NUMBER})+")


class Unusable(Exception):
    """Why something could not be checked. It becomes a finding, and the audit goes on."""


class Ids(NamedTuple):
    """One sequence."""

    shape: tuple[int, ...]
    pieces: Iterable[NDArray[Any]]
    """Its integers in row order, as flat arrays. A large file's are read as they are taken, and only once."""


def as_ids(value: object) -> Ids:
    """The ids in a tensor, an array, a list or tuple (nested too), or a mapping that holds one of these."""
    array = _as_array(value)
    return Ids(array.shape, [array.ravel()])


def _as_array(value: object) -> NDArray[Any]:
    if isinstance(value, Mapping):
        value = _pick(value)
    if isinstance(value, list | tuple | range):
        return _of_sequence(list(value))
    if isinstance(value, np.ndarray):
        return exact(value)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return exact(_to_numpy(value))
    raise Unusable(f"{type(value).__name__} is an unsupported type; ids are a tensor, an array or a list")


def exact(array: NDArray[Any]) -> NDArray[Any]:
    """An array of integers as it is, and one of whole floats as integers."""
    if array.dtype.kind not in "iuf":
        raise Unusable(f"its values have the unsupported type {array.dtype.name}; ids are integers")
    if array.dtype.kind != "f":
        return np.asarray(array)
    values, places = np.unique(array.ravel(), return_inverse=True)
    return _of_integers(list(map(_whole, values.tolist())))[places].reshape(array.shape)


def written_ids(text: str) -> list[Any] | None:
    """Ids that are spelt out: ``[1, 2]``, ``1 2``, or EMOVA's ``<|speech_1|><|speech_2|>``. Else None."""
    if _SPEECH_UNITS.fullmatch(text):
        return [int(unit) for unit in re.findall(r"-?\d+", text)]
    try:
        if _NUMBERS.fullmatch(text):
            return [int(n) if n.lstrip("+-").isdecimal() else float(n) for n in re.findall(_NUMBER, text)]
        parsed = json.loads(text) if text.startswith("[") else None
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, list) else None


def _pick(named: Mapping[Any, object]) -> object:
    usual = [name for name in USUAL_NAMES if name in named]
    if len(usual) == 1 or len(named) == 1:
        return named[next(iter(usual or named))]
    raise Unusable(
        f"it holds {list(named)[:10]}, and the ids could be any; "
        f"keep one, or name one of them one of {', '.join(USUAL_NAMES)}"
    )


def _of_integers(values: list[int]) -> NDArray[Any]:
    try:
        return np.array(values, np.int64)
    except OverflowError:
        # NumPy's own choice of type would be floats, which round.
        return np.array(values, object)


def _of_sequence(items: list[Any]) -> NDArray[Any]:
    if set(map(type, items)) <= {int}:
        return _of_integers(items)
    parts = [_of_item(item) for item in items]
    if len({part.shape for part in parts}) > 1:
        raise Unusable("its rows have different lengths")
    values = [value for part in parts for value in part.ravel().tolist()]
    return _of_integers(values).reshape(len(parts), *parts[0].shape)


def _of_item(item: object) -> NDArray[Any]:
    if isinstance(item, int | float | np.integer | np.floating) and not isinstance(item, bool):
        return _of_integers([_whole(item)]).reshape(())
    return _as_array(item)


def _whole(number: Any) -> int:
    if number != number:
        raise Unusable("it holds NaN, which is not an id")
    if abs(number) == float("inf") or number != int(number):
        kind = "infinite" if abs(number) == float("inf") else "fractional"
        raise Unusable(f"it holds the {kind} value {number}, which is not an id")
    return int(number)


def _to_numpy(tensor: Any) -> NDArray[Any]:
    try:
        # NumPy has no bfloat16 or float8.
        widened = tensor.double() if tensor.is_floating_point() else tensor
        array: NDArray[Any] = widened.detach().cpu().numpy()
    except (TypeError, RuntimeError) as error:
        raise Unusable(f"the tensor is of an unsupported type: {first_line(error)}") from None
    return array
