"""Which features of a ``tf.train.Example`` go into the catalog."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from itertools import chain, islice
from typing import TypeAlias

from torch_i1.base.packed import Buffer
from torch_i1.base.records import Cells
from torch_i1.errors import SchemaError
from torch_i1.tfrecord.chunks import split_features
from torch_i1.tfrecord.example import Values, parse_example, parse_features
from torch_i1.tfrecord.schema import Schema, read_name
from torch_i1.tfrecord.tensors import TYPE_SUFFIX

MAX_TEXT_BYTES = 1024
# Each takes a list as long as the payloads'. It is more than a catalog has room for, so that the excess is noticed.
_MAX_FEATURES = 512

_Single: TypeAlias = int | float | str
_I1 = Schema()
# What is stored beside an image or a tensor, to describe it.
_DESCRIPTIONS = ("/shape", TYPE_SUFFIX)


def left_out(schema: Schema) -> set[str]:
    """The features that are no further columns, whatever they hold.

    i1's caption and name are among them even where a schema does without, so that one catalog serves both schemas.
    """
    names = {_I1.caption, schema.caption, _I1.name if schema.name in (None, _I1.name) else None}
    return {name for name in names if name is not None}


def read_cells(payloads: Sequence[Buffer], schema: Schema) -> Cells:
    """In C where all the payloads are regular, which copies no image."""
    unwanted = left_out(schema)
    if (parts := split_features(payloads, schema, unwanted, MAX_TEXT_BYTES)) is None:
        return read_cells_one_by_one(payloads, schema)
    names, images, rests = parts
    # In i1's shards, what is left is the same in every record.
    singles = {rest: _singles(parse_features(rest), unwanted) for rest in set(rests)}
    return Cells([None] * len(rests), list(names), list(images), _as_columns([singles[rest] for rest in rests]))


def read_cells_one_by_one(payloads: Sequence[Buffer], schema: Schema) -> Cells:
    count, unwanted = len(payloads), left_out(schema)
    problems: list[str | None] = [None] * count
    names: list[str | None] = [None] * count
    images: list[Buffer] = [b""] * count
    singles: list[dict[str, _Single]] = [{}] * count
    for row, payload in enumerate(payloads):
        try:
            features = parse_example(payload)
        except SchemaError as error:
            problems[row] = str(error)
            continue
        names[row] = read_name(features, schema.name)
        if schema.image and isinstance(image := features.get(schema.image), list) and len(image) == 1:
            images[row] = image[0]
        singles[row] = _singles(features, unwanted)
    return Cells(problems, names, images, _as_columns(singles))


def _singles(features: Mapping[str, Values], unwanted: Set[str]) -> dict[str, _Single]:
    singles = {}
    for name, values in features.items():
        # A small tensor's bytes may pass for text. A 0-d one is stored as a number, and is a column.
        is_binary = isinstance(values, list) and any(name + end in features for end in _DESCRIPTIONS)
        if not (name in unwanted or name.endswith(_DESCRIPTIONS) or is_binary) and (one := _single(values)) is not None:
            singles[name] = one
    return singles


def _as_columns(rows: Sequence[Mapping[str, _Single]]) -> dict[str, list[_Single | None]]:
    names = islice(dict.fromkeys(chain.from_iterable(rows)), _MAX_FEATURES)
    return {name: [row.get(name) for row in rows] for name in names}


def _single(values: Values) -> _Single | None:
    if len(values) != 1:
        return None
    if not isinstance(values, list):
        number: int | float = values[0].item()
        return number
    if len(values[0]) <= MAX_TEXT_BYTES and b"\0" not in values[0]:
        with suppress(UnicodeDecodeError):
            return values[0].decode()
    return None
