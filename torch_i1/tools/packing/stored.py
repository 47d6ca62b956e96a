"""Copies of an existing dataset: its records as items, for ``export`` and ``pack``, and the writer for ``--repair``."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from torch_i1.base.records import Found
from torch_i1.errors import ConfigError, RecordError
from torch_i1.image.header import image_format
from torch_i1.image.pictures import without_loader_advice
from torch_i1.image.pillow import load_rgb
from torch_i1.image.png_encoding import encode_png
from torch_i1.image.viewing import Viewing, looks_as_stored, view
from torch_i1.sources.description import FEATURES_NAME
from torch_i1.sources.selection.wording import selection_summary
from torch_i1.sources.source_set import ListedSource
from torch_i1.storage import Listing, Shard
from torch_i1.storage.staging import output_folder
from torch_i1.tfrecord.example import parse_example
from torch_i1.tfrecord.framing import Buffer
from torch_i1.tfrecord.schema import Schema, read_sample
from torch_i1.tfrecord.tensors import read_features
from torch_i1.tfrecord.tfds import METADATA_NAME, USUAL_SPLITS, split_of
from torch_i1.tools.inspecting.records import read_records
from torch_i1.tools.inspecting.roles import guess_schema, survey_some
from torch_i1.tools.packing.items import Item, Problem
from torch_i1.tools.source import CommandSource
from torch_i1.writer.dataset_writer import DEFAULT_SHARD_BYTES, CopyWriter

_JUDGED_AT_ONCE = 128
# What a copy still owes to the people who made the data.
_CREDITS = ("description", "citation", "location", "redistributionInfo")


def read_stored(
    source: CommandSource,
    listing: Listing,
    advance: Callable[[int], object],
    viewing: Viewing | None = None,
    schema: Schema | None = None,
) -> Iterator[Item | Problem]:
    """Each picture is in a format that ``image_format`` knows, and shows the loader's pixels under ``viewing``."""
    viewing = viewing or Viewing()
    schema = schema or stored_schema(source, listing)
    part = source.selecting(listing, schema)
    with source.open_reader() as reader:
        records = read_records(listing.shards, reader, source.max_record_bytes, advance)
        for shard, found in _selected(part, records) if part.rules else records:
            place = shard.where(found.start)
            try:
                if found.problem:
                    yield Problem(place, found.problem)
                else:
                    item = _item(place, found.payload, schema, source, None if shard.is_raw else viewing)
                    yield _with_joined_captions(item, part)
            except RecordError as error:
                yield Problem(place, without_loader_advice(error))
    for name in listing.missing:
        yield Problem(name, "the shard is missing")


def stored_schema(source: CommandSource, listing: Listing) -> Schema:
    survey = survey_some(source, [listing])
    schema = guess_schema(survey, source.settings.get("schema", {}))
    if schema.image is None and not any(feature.dtypes for feature in survey.features.values()):
        raise ConfigError(
            f"{listing.label} has no feature that holds images or tensors. `torch-i1 info` lists its features."
        )
    return schema


def _selected(part: ListedSource, records: Iterable[tuple[Shard, Found]]) -> Iterator[tuple[Shard, Found]]:
    """Judged as they arrive, so that a remote source needs no catalog. Damage is passed on, to be reported."""
    part.selection.check()
    numbers = {shard: number for number, shard in enumerate(part.listing.shards)}
    verdicts: Counter[int] = Counter()
    for shard, pairs in itertools.groupby(records, lambda pair: pair[0]):
        while group := [found for _, found in itertools.islice(pairs, _JUDGED_AT_ONCE)]:
            codes = part.selection.judge(numbers[shard], group).tolist()
            verdicts.update(codes)
            yield from ((shard, found) for found, code in zip(group, codes, strict=True) if not code)
    summary = selection_summary(part.listing.label, verdicts[0], verdicts.total(), part.rules.count_removed(verdicts))
    logging.getLogger("torch_i1").warning("%s.", summary)


def _with_joined_captions(item: Item, part: ListedSource) -> Item:
    joined = part.selection.joined([item.name]).captions if part.rules.join else None
    return item if joined is None or joined[0] is None else replace(item, captions=joined[0])


def _item(place: str, payload: Buffer, schema: Schema, source: CommandSource, viewing: Viewing | None) -> Item:
    sample = read_sample(payload, schema)
    images = (schema.image, *schema.further_images)
    used = {schema.caption, schema.name, *images, *(f"{image}/shape" for image in images)}
    keep = {name: values for name, values in read_features(parse_example(payload)).items() if name not in used}
    # Under another schema, i1's own names may be in use for something else.
    for name in keep.keys() & {"image", "image/shape", "caption", "image_name"}:
        keep[f"original/{name}"] = keep.pop(name)
    pictures = {key: _as_the_loader_sees_it(sample[key], viewing, source.max_pixels) for key in schema.image_keys}
    return Item(place, sample["name"], pictures, sample["caption"], keep)


def _as_the_loader_sees_it(data: bytes, viewing: Viewing | None, max_pixels: int) -> bytes:
    """The loader ignores EXIF, alpha and colour profiles, and viewers and ``pack`` do not. None is for raw pictures."""
    if image_format(data) and (viewing is None or looks_as_stored(data, viewing, max_pixels)):
        return data
    return encode_png(load_rgb(data, max_pixels) if viewing else view(data, Viewing(), max_pixels))


def open_copy(source: CommandSource, listing: Listing, folder: str, *, overwrite: bool) -> CopyWriter:
    """A writer that keeps the original's split, description of features and credits."""
    source.refuse_slice()
    refuse_to_replace(listing, folder)
    shards = listing.shards
    if any(shard.is_raw for shard in shards):
        raise ConfigError(f"--repair copies TFRecords. `torch-i1 pack` writes what is sound of {listing.label}.")
    # A glob may have picked another split's shards.
    named = (split_of(shards[0].name) or "").rpartition("-")[2]
    features, info = source.sidecar(FEATURES_NAME), source.sidecar(METADATA_NAME)
    writer = CopyWriter(
        folder,
        split=named if source.split.name == "train" and named in USUAL_SPLITS else source.split.name,
        shard_bytes=max(DEFAULT_SHARD_BYTES, *(shard.size for shard in shards)),
        overwrite=overwrite,
    )
    # Records that TFDS wrote do not say what shape a tensor has, or what a class label means.
    writer.features = features
    if isinstance(info.get("splits"), list):  # Hugging Face's `datasets` writes another file of the same name.
        writer.credits = {key: info[key] for key in _CREDITS if key in info}
    return writer


def refuse_to_replace(listing: Listing, folder: str) -> None:
    """The original of a copy is never given up, whatever was asked: it may hold what the copy could not take."""
    target = os.path.realpath(output_folder(folder))
    for shard in (shard for shard in listing.shards if shard.local):
        if target in (os.path.realpath(os.path.dirname(shard.path)), os.path.dirname(os.path.realpath(shard.path))):
            raise ConfigError(f"{folder} holds the source itself ({shard.name}). Write the copy to another folder.")
