"""What ``info`` says of a source."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from torch_i1.image.decode import size_of
from torch_i1.image.header import image_format
from torch_i1.sources.index_cache import load_index
from torch_i1.sources.scanner import scanner_for
from torch_i1.sources.survey import kind_of
from torch_i1.storage import Listing
from torch_i1.tfrecord.tensors import TYPE_SUFFIX, TensorType, type_of
from torch_i1.tools.inspecting.roles import as_code, guess_schema
from torch_i1.tools.inspecting.sample import Sample
from torch_i1.tools.source import CommandSource


@dataclass(frozen=True)
class Spread:
    min: int
    median: int
    max: int

    @classmethod
    def of(cls, values: list[int]) -> "Spread | None":
        return cls(min(values), sorted(values)[len(values) // 2], max(values)) if values else None


@dataclass(frozen=True)
class ImageSize:
    format: str
    height: int
    width: int
    count: int


@dataclass(frozen=True)
class TensorCount:
    dtype: str
    shape: tuple[int, ...]
    count: int


@dataclass(frozen=True)
class FeatureSummary:
    type: str
    records: int
    """Those of the sample that have it."""
    values: Spread | None
    """How many a record holds."""
    lengths: Spread | None
    """Of one value: characters of text, or bytes of an image or other binary data."""
    sizes: list[ImageSize]
    """The commonest first."""
    tensors: list[TensorCount]
    """Likewise."""


@dataclass(frozen=True)
class Summary:
    source: str
    revision: str | None
    split: str
    shards: int
    missing_shards: list[str]
    bytes: int
    compression: dict[str, int]
    """The number of shards of each kind."""
    records: int | None
    records_from: str | None
    sampled: int
    features: dict[str, FeatureSummary]
    schema: dict[str, Any]
    schema_code: str | None
    problems: list[str]


def summarize(
    source: CommandSource, listing: Listing, sample: Sample, samples: int, advance: Callable[[int], object]
) -> Summary:
    """Reads so many records into ``sample``."""
    counts: dict[str, list[int]] = defaultdict(list)
    lengths: dict[str, list[int]] = defaultdict(list)
    sizes: dict[str, Counter[tuple[str, int, int]]] = defaultdict(Counter)
    tensors: dict[str, Counter[TensorType]] = defaultdict(Counter)
    with source.open_reader() as reader:
        for features in sample.read(listing.shards, reader, samples, source.max_record_bytes):
            advance(1)
            for name, values in features.items():
                counts[name].append(len(values))
                if tensor := type_of(features, name):
                    tensors[name][tensor] += 1
                if not isinstance(values, list):
                    continue
                kind = "tensor" if tensor else kind_of(values)
                lengths[name].extend(len(each.decode() if kind == "text" else each) for each in values)
                if kind == "image" and (size := size_of(values[0])):
                    sizes[name][image_format(values[0]) or "", *size] += 1
    schema = guess_schema(sample.survey, source.settings.get("schema", {}), tensors=True)
    records, records_from = _count(source, listing, sample)
    return Summary(
        source=listing.label,
        revision=listing.revision or None,
        split=source.split.name,
        shards=len(listing.shards),
        missing_shards=list(listing.missing),
        bytes=sum(shard.size for shard in listing.shards),
        compression=dict(Counter(shard.compression or "none" for shard in listing.shards)),
        records=records,
        records_from=records_from,
        sampled=sample.survey.records,
        features={
            name: FeatureSummary(
                "tensor" if tensors[name].total() == feature.records else feature.kind or "mixed",
                feature.records,
                Spread.of(counts[name]),
                Spread.of(lengths[name]),
                [ImageSize(*size, count) for size, count in sizes[name].most_common()],
                [TensorCount(*tensor, count) for tensor, count in tensors[name].most_common()],
            )
            for name, feature in sorted(sample.survey.features.items())
            if not (name.endswith(TYPE_SUFFIX) and tensors[name.removesuffix(TYPE_SUFFIX)])
        },
        schema=asdict(schema),
        schema_code=as_code(schema),
        problems=sample.problems,
    )


def _count(source: CommandSource, listing: Listing, sample: Sample) -> tuple[int | None, str | None]:
    if listing.num_records is not None:
        return listing.num_records, "metadata"
    if any(shard.compression for shard in listing.shards):
        return None, None
    if all(shard.local and shard.container == "parquet" for shard in listing.shards):
        with source.open_reader() as reader:
            scanners = (
                scanner_for(each, partial(reader.read, each), source.max_record_bytes) for each in listing.shards
            )
            return sum(scanner.count() for scanner in scanners), "footers"
    if all((shard.local or shard.bundle) and shard.seekable for shard in listing.shards):
        index = load_index(listing, source.cache_dir, source.open_reader)
        if index.damage and not sample.problems:
            sample.problems.append(f"{listing.label}: the shards are damaged in {len(index.damage):,} place(s)")
        return len(index) - len(index.damage), "index"
    if not sample.stored_bytes:
        return None, None
    return round(sum(shard.size for shard in listing.shards) * sample.survey.records / sample.stored_bytes), "estimate"
