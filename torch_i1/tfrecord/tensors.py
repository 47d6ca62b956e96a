"""Tensors in records. An ``Example`` has only flat lists, so a second feature gives a tensor's dtype and shape.

``latent`` holds the elements' bytes, and ``latent/tensor`` a text such as ``float16[4,32,32]``. Nothing here needs
torch: a dtype that NumPy lacks is an array of its bits, with one field that is named after the dtype.

The elements are little-endian and in C order. A 1-D int64 or float32 tensor is an ordinary list of numbers, with no
second feature. A 0-d one is an ordinary int64 or float if that type holds every value of its dtype, and is then a
column of the catalog. A feature ``x/tensor`` that holds any other text has no meaning.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from torch_i1.base.wording import first_line
from torch_i1.errors import ConfigError, SchemaError
from torch_i1.tfrecord.example import Values

Array: TypeAlias = np.ndarray[Any, Any]

TYPE_SUFFIX = "/tensor"

_NUMPY_NAMES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
_BITS = {"bfloat16": "int16", "float8_e4m3fn": "int8", "float8_e5m2": "int8"}
DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(name) for name in _NUMPY_NAMES}
DTYPES |= {name: np.dtype([(name, bits)]) for name, bits in _BITS.items()}

# A 0-d tensor is usually a score or a label. It is stored as an ordinary number if one holds it exactly, so that
# the catalog and other readers can use it.
_NUMBER_FOR = dict.fromkeys(("bool", "uint8", "uint16", "uint32", "int8", "int16", "int32", "int64"), "int64")
_NUMBER_FOR |= dict.fromkeys(("float16", "bfloat16", "float32"), "float32")

_TYPE = re.compile(rb"([a-z][a-z0-9_]{2,30})\[((?:[0-9]{1,18},){0,99}[0-9]{1,18})?\]")
_MOST_DIMENSIONS = 31  # NumPy 1 allows 32, and a batch adds one.
_MOST_ELEMENTS = 2**40  # Only an empty tensor can claim more, and a batch of it would overflow NumPy's strides.


class TensorType(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    @property
    def stored_as(self) -> str:
        """What the tensor's own feature holds: ``"bytes"``, or one ``"int64"`` or ``"float32"``."""
        return "bytes" if self.shape else _NUMBER_FOR.get(self.dtype, "bytes")

    @property
    def stored_length(self) -> int:
        """The number of those bytes or numbers."""
        return math.prod(self.shape) * (DTYPES[self.dtype].itemsize if self.stored_as == "bytes" else 1)

    @property
    def problem(self) -> str | None:
        if self.dtype not in DTYPES:
            return f"its dtype {self.dtype} is not one that this version of torch_i1 knows"
        if len(self.shape) > _MOST_DIMENSIONS or math.prod(filter(None, self.shape)) > _MOST_ELEMENTS:
            return f"its shape has over {_MOST_DIMENSIONS} dimensions, or over {_MOST_ELEMENTS:,} elements"
        return None

    def restore(self, stored: Array, rows: tuple[int, ...] = ()) -> Array:
        """The tensor, or a stack of them, from a flat array of the stored bytes or numbers."""
        dtype = DTYPES[self.dtype]
        if self.stored_as == "bytes":
            elements = stored.view(dtype)
        elif self.dtype == "bfloat16":  # It is the upper half of a float32.
            elements = (stored.view(np.int32) >> 16).astype(np.int16).view(dtype)
        else:
            with np.errstate(all="ignore"):
                elements = stored.astype(dtype)
        return elements.reshape(rows + self.shape)


def parse_type(text: bytes) -> TensorType | None:
    if match := _TYPE.fullmatch(text):
        return TensorType(match[1].decode(), tuple(map(int, match[2].split(b","))) if match[2] else ())
    return None


def type_of(features: Mapping[str, Values], name: str) -> TensorType | None:
    """None for an ordinary feature. A ``name/tensor`` that holds anything but a type is ordinary too."""
    texts = features.get(name + TYPE_SUFFIX)
    if name in features and isinstance(texts, list) and len(texts) == 1:
        return parse_type(texts[0])
    return None


def read_feature(features: Mapping[str, Values], name: str) -> Values:
    """A tensor with its shape and dtype, and any other feature as it is stored."""
    values, kind = features[name], type_of(features, name)
    if kind is None:
        return values
    if kind.problem:
        raise SchemaError(f"the feature {name!r} is a tensor, but {kind.problem}")
    if not isinstance(values, list):
        stored, found = values, values.dtype.name
    elif len(values) == 1:
        stored, found = np.frombuffer(bytearray(values[0]), np.uint8), "bytes"
    else:
        raise SchemaError(f"the feature {name!r} is declared as {kind}, but holds {len(values)} byte strings")
    if (found, len(stored)) != (kind.stored_as, kind.stored_length):
        raise SchemaError(
            f"the feature {name!r} is declared as {kind}, which takes {kind.stored_length:,} {kind.stored_as}, "
            f"but holds {len(stored):,} {found}"
        )
    return kind.restore(stored)


def read_features(features: Mapping[str, Values]) -> dict[str, Values]:
    """``read_feature`` of each, without those that only give a tensor's type. ``store_features`` is the reverse."""
    types = {name + TYPE_SUFFIX for name in features if type_of(features, name)}
    return {name: read_feature(features, name) for name in features if name not in types}


def store_features(values: Mapping[str, object]) -> dict[str, object]:
    """What ``serialize_example`` takes. Each tensor or array becomes its two features, and the rest stay."""
    features = dict(values)
    for name, value in values.items():
        if (array := _as_array(name, value)) is None:
            continue
        features[name] = array
        if (kind := type_for(array)) is None:
            continue
        if kind.problem:
            raise ConfigError(f"The tensor {name!r} cannot be stored: {kind.problem}.")
        if name + TYPE_SUFFIX in values:
            raise ConfigError(f"The writer stores {name + TYPE_SUFFIX!r} itself. Choose another name for that feature.")
        features |= {name: stored_values(array, kind), name + TYPE_SUFFIX: str(kind)}
    return features


def type_for(array: Array) -> TensorType | None:
    """None where an ordinary list of numbers says it all, and for a dtype that no tensor has."""
    name = array.dtype.names[0] if array.dtype.names else array.dtype.name
    if DTYPES.get(name) != array.dtype or (array.ndim == 1 and name in ("int64", "float32")):
        return None
    return TensorType(name, array.shape)


def stored_values(array: Array, kind: TensorType) -> Values:
    if kind.stored_as == "bytes":
        return [array.tobytes()]
    if kind.dtype == "bfloat16":
        return (array.reshape(1).view(np.int16).astype(np.int32) << 16).view(np.float32)
    return array.reshape(1).astype(kind.stored_as)


def _as_array(name: str, value: Any) -> Array | None:
    """None for Python's own values and NumPy's scalars, which are ordinary numbers."""
    if not hasattr(value, "__array__") or isinstance(value, np.generic):
        return None
    try:
        array = from_torch(value) if hasattr(value, "detach") else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"The tensor {name!r} cannot be stored: {first_line(error)}.") from None
    if array.dtype.name in _BITS:  # As JAX makes them, through the package ml_dtypes.
        return array.view(DTYPES[array.dtype.name])
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def from_torch(tensor: Any) -> Array:
    """A tensor on any device. ``engine.collation.to_tensor`` is the reverse."""
    import torch

    name = str(tensor.dtype).removeprefix("torch.")
    if name not in _BITS:
        return np.asarray(tensor.numpy(force=True))
    bits: Array = tensor.detach().resolve_neg().view(getattr(torch, _BITS[name])).numpy(force=True)
    return bits.view(DTYPES[name])
