"""What some records' features hold. An ``Example`` only says bytes, int64 or float; the content says the rest."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias

from torch_i1.image.decode import size_of
from torch_i1.image.header import PNG_SIGNATURE, image_format
from torch_i1.tfrecord.example import Values
from torch_i1.tfrecord.tensors import TensorType, type_of

Kind: TypeAlias = Literal["image", "text", "bytes", "int64", "float32", "tensor"]


def kind_of(values: Values) -> Kind | None:
    """None for an empty list of byte strings, which could be of any kind."""
    if not isinstance(values, list):
        return "int64" if values.dtype.kind == "i" else "float32"
    if not values:
        return None
    if len(values) == 1 and values[0].startswith((PNG_SIGNATURE, b"\xff\xd8\xff")):
        return "image"  # No text starts so, and a failed decode would copy the whole file.
    try:
        for value in values:
            value.decode()
    except UnicodeDecodeError:
        return "image" if len(values) == 1 and image_format(values[0]) else "bytes"
    return "text"


@dataclass
class Feature:
    records: int = 0
    kinds: set[Kind] = field(default_factory=set)
    fewest: int = 0
    most: int = 0
    """The fewest and the most values that one record has held."""
    formats: set[str] = field(default_factory=set)
    height: int | None = None
    width: int | None = None
    """Each is None unless all the images agree on it."""
    dtypes: set[str] = field(default_factory=set)
    """Those of its tensors. A 0-d one that is stored as a number has that number's kind."""
    shape: tuple[int | None, ...] | None = None
    """A side is None unless all the tensors agree on it, and the whole is if their numbers of sides differ."""

    @property
    def kind(self) -> Kind | None:
        """The kind that describes all its records, if there is one."""
        if len(self.kinds) <= 1:
            return next(iter(self.kinds), "text")
        return "bytes" if self.kinds <= {"image", "text", "bytes"} else None

    def add(self, values: Values, tensor: TensorType | None) -> None:
        self.fewest = min(self.fewest, len(values)) if self.records else len(values)
        self.most = max(self.most, len(values))
        self.records += 1
        if tensor:
            self._add_tensor(*tensor)
        if kind := "tensor" if tensor and isinstance(values, list) else kind_of(values):
            self.kinds.add(kind)
        if kind == "image":
            self._add_image(image_format(values[0]) or "", *(size_of(values[0]) or (None, None)))

    def merge(self, other: "Feature") -> None:
        """As if the other's records were added."""
        self.fewest = min(self.fewest, other.fewest) if self.records else other.fewest
        self.most, self.records = max(self.most, other.most), self.records + other.records
        self.kinds |= other.kinds
        for dtype in other.dtypes:
            self._add_tensor(dtype, other.shape)
        for format in other.formats:
            self._add_image(format, other.height, other.width)

    def _add_tensor(self, dtype: str, shape: tuple[int | None, ...] | None) -> None:
        if not self.dtypes:
            self.shape = shape
        elif self.shape is None or shape is None or len(self.shape) != len(shape):
            self.shape = None
        else:
            self.shape = tuple(a if a == b else None for a, b in zip(self.shape, shape, strict=True))
        self.dtypes.add(dtype)

    def _add_image(self, format: str, height: int | None, width: int | None) -> None:
        first = not self.formats
        self.height = height if first or height == self.height else None
        self.width = width if first or width == self.width else None
        self.formats.add(format)


@dataclass
class Survey:
    """A summary of each feature over the records added so far. Its memory does not grow with their number."""

    records: int = 0
    features: dict[str, Feature] = field(default_factory=dict)

    def add(self, features: Mapping[str, Values]) -> None:
        self.records += 1
        for name, values in features.items():
            self.features.setdefault(name, Feature()).add(values, type_of(features, name))

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=sorted)

    def add_json(self, text: str) -> None:
        """Adds the records of the survey whose ``to_json`` this is."""
        other = json.loads(text)
        self.records += other["records"]
        for name, fields in other["features"].items():
            sets = {key: set(fields[key]) for key in ("kinds", "formats", "dtypes")}
            shape = None if fields["shape"] is None else tuple(fields["shape"])
            self.features.setdefault(name, Feature()).merge(Feature(**fields | sets | {"shape": shape}))
