"""Which features of a record play which part."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch_i1.base import checks
from torch_i1.errors import ConfigError, SchemaError
from torch_i1.tfrecord.example import Values, parse_example
from torch_i1.tfrecord.framing import Buffer
from torch_i1.tfrecord.tensors import TYPE_SUFFIX, read_feature

_log = logging.getLogger("torch_i1")
SAMPLE_KEYS = {"image", "caption", "name", "key", "source", "original_size", "crop_offset", "filler", "origin"}
# i1's own text features may be absent. A name that the user typed and no record has is a mistake.
_MAY_BE_ABSENT = ("caption", "image_name")
_warned_layouts: set[tuple[str, ...]] = set()


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The names of a dataset's features. The defaults are i1's.

    Args:
        image: Yielded as ``"image"``. None decodes no image, as for precomputed latents.
        caption: Yielded as ``"caption"``. None gives empty captions.
        name: Yielded as ``"name"``. None gives empty names.
        extra_images: Further images, yielded under their own names with the same resize, crop and flip.
        keep: Features yielded as they are stored: a tensor that ``DatasetWriter`` was given with its shape and
            dtype, other numbers as 1-D tensors, one byte string as ``bytes``, and several as a list.
        masks: Further images that are yielded as bool (1, H, W), after the same resize, crop and flip. White is True,
            and a pixel that the resize has mixed with black is False.
    """

    image: str | None = "image"
    caption: str | None = "caption"
    name: str | None = "image_name"
    extra_images: Sequence[str] = ()
    keep: Sequence[str] = ()
    masks: Sequence[str] = ()

    def __post_init__(self) -> None:
        for role in ("image", "caption", "name"):
            if (value := getattr(self, role)) is not None and not (isinstance(value, str) and value):
                raise checks.wrong(f"Schema's {role}", "a feature's name or None", value)
        for role in ("extra_images", "keep", "masks"):
            names = getattr(self, role)
            if isinstance(names, str) or not isinstance(names, Sequence) or not all(isinstance(n, str) for n in names):
                raise checks.wrong(f"Schema's {role}", 'a tuple of feature names, such as ("edited",)', names)
            object.__setattr__(self, role, tuple(names))
        added = [*self.further_images, *self.keep]
        if clashes := sorted({name for name in added if name in SAMPLE_KEYS or added.count(name) > 1}):
            raise ConfigError(f"Schema would yield {clashes} twice. Leave them out of extra_images, masks and keep.")
        if self.further_images and self.image is None:
            role = "extra_images" if self.extra_images else "masks"
            raise ConfigError(f"Schema's {role} take their geometry from image, which must not be None.")

    @property
    def further_images(self) -> tuple[str, ...]:
        """The features that are decoded along with ``image``, and keep their own names."""
        return (*self.extra_images, *self.masks)

    @cached_property
    def image_keys(self) -> tuple[str, ...]:
        """The keys of a sample that hold images."""
        return () if self.image is None else ("image", *self.further_images)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The features that a record is asked for, each once."""
        names = (self.image, self.caption, self.name, *self.further_images, *self.keep)
        return tuple(dict.fromkeys(name for name in names if name is not None))


def read_sample(payload: Buffer, schema: Schema) -> dict[str, Any]:
    """A record's features under the keys of a sample. Images stay encoded, and all captions are listed."""
    features = parse_example(payload, (*schema.feature_names, *(name + TYPE_SUFFIX for name in schema.keep)))
    if not all(name in features for name in schema.feature_names):
        _check_absent(payload, schema)
    sample: dict[str, Any] = {}
    if schema.image is not None:
        sample["image"] = _image(features, schema.image)
    sample["caption"] = _texts(features, schema.caption)
    sample["name"] = read_name(features, schema.name)
    for name in schema.further_images:
        sample[name] = _image(features, name)
    for name in schema.keep:
        values = read_feature(features, name)
        sample[name] = values[0] if isinstance(values, list) and len(values) == 1 else values
    return sample


def _check_absent(payload: Buffer, schema: Schema) -> None:
    present = tuple(parse_example(payload))
    required = (schema.image, *schema.further_images, *schema.keep)
    for name in schema.feature_names:
        if name not in present and (name in required or name not in _MAY_BE_ABSENT):
            raise SchemaError(f"the feature {name!r} is missing; the record has {list(present)}")
    if schema.caption and schema.caption not in present and present not in _warned_layouts:
        _warned_layouts.add(present)
        _log.warning(
            "Records with the features %s have no %r, so their caption is empty. Schema(caption=...) names another.",
            *(list(present), schema.caption),
        )


def _image(features: dict[str, Values], name: str) -> bytes:
    values = features[name]
    if not isinstance(values, list) or len(values) != 1:
        raise SchemaError(f"the feature {name!r} holds {_describe(values)}, not one encoded image")
    return values[0]


def _texts(features: dict[str, Values], name: str | None) -> list[str]:
    values = features.get(name or "", [])
    if not isinstance(values, list) and len(values):
        raise SchemaError(f"the feature {name!r} holds {_describe(values)}, not text")
    return [value.decode(errors="replace") for value in values]


def read_name(features: dict[str, Values], name: str | None) -> str:
    values = features.get(name or "", [])
    if not len(values):
        return ""
    return values[0].decode(errors="replace") if isinstance(values, list) else str(values[0])


def _describe(values: Values) -> str:
    return f"{len(values)} {'byte string' if isinstance(values, list) else values.dtype} value(s)"
