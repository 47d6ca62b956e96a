"""What file names and TFDS's ``dataset_info.json`` say about a folder of shards."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from torch_i1.tfrecord.framing import FRAME_BYTES

METADATA_NAME = "dataset_info.json"

_SHARD = re.compile(r"[^.].*\.tfrec(?:ords?)?(?:-\d+(?:-of-\d+)?)?(?:\.(?:gz|gzip|zlib|zz))?", re.IGNORECASE)
_TFDS = re.compile(r"(?P<stem>[^.].*)\.tfrecord-\d+-of-\d+(?:\.\w+)?")
_NUMBERED = re.compile(r"(?P<before>.*?)(?P<index>[0-9]+)(?P<after>-of-(?P<total>[0-9]{1,6})(?![0-9]).*)")
USUAL_SPLITS = frozenset({"train", "test", "validation", "valid", "val", "dev", "eval"})


@dataclass(frozen=True)
class SplitInfo:
    """One split of ``dataset_info.json``."""

    shard_lengths: tuple[int, ...]
    num_bytes: int | None
    named_total: int | None = None
    """Once shards have been appended: the number that all names end in, which is that of the first shards."""

    def fits(self, file_bytes: int) -> bool:
        """Whether uncompressed shards of this total size can be the ones described."""
        if self.num_bytes is None:
            return True
        # TFDS counts the files when it describes a folder, and only the payloads when it writes one.
        return file_bytes in (self.num_bytes, self.num_bytes + FRAME_BYTES * sum(self.shard_lengths))


def parse_metadata(content: bytes) -> dict[str, SplitInfo]:
    """The splits that declare their shards' lengths. Raises ValueError if this is not TFDS's JSON."""
    try:
        splits = json.loads(content).get("splits") or []
        if isinstance(splits, dict):  # Hugging Face's `datasets` writes a file of the same name.
            return {}
        return {
            split["name"]: SplitInfo(
                tuple(map(_count, lengths)), _count(split.get("numBytes", 0)) or None, _named_total(split)
            )
            for split in splits
            if (lengths := _list(split.get("shardLengths", [])))
        }
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError("it does not have the layout that TFDS writes") from error


def appended_template(total: int) -> str:
    """TFDS's ``filepathTemplate`` for shards whose numbers run on past their ``-of-total``."""
    return f"{{DATASET}}-{{SPLIT}}.{{FILEFORMAT}}-{{SHARD_INDEX}}-of-{total:05d}"


def _named_total(split: dict[str, object]) -> int | None:
    match = re.search(r"\{SHARD_INDEX\}-of-([0-9]{1,6})$", str(split.get("filepathTemplate")))
    return int(match[1]) if match else None


def _list(value: object) -> list[object]:
    if not isinstance(value, list):
        raise ValueError(f"shardLengths is {value!r:.40}, not a list")
    return value


def _count(value: object) -> int:
    if not re.fullmatch(r"[0-9]+", str(value)):
        raise ValueError(f"{value!r:.40} is not a count")
    return int(str(value))


def is_shard_name(name: str) -> bool:
    """Whether a file of this name, found in a folder, is a shard."""
    return _SHARD.fullmatch(name) is not None


def split_of(name: str) -> str | None:
    """The split in a name such as ``dataset-train.tfrecord-00000-of-00256``."""
    match = _TFDS.fullmatch(name)
    if match is None:
        return None
    dataset, _, split = match["stem"].partition("-")
    return split or (dataset if dataset in USUAL_SPLITS else None)


def names_in_split(names: Iterable[str], split: str) -> set[str]:
    """The TFDS names that belong to a split."""
    splits = {name: split_of(name) or "" for name in names}
    # TFDS allows hyphens in a split's name only, but people also put them in the dataset's.
    exact = {name for name, found in splits.items() if found == split}
    return exact or {name for name, found in splits.items() if found.endswith(f"-{split}")}


def number_of(name: str) -> tuple[int, int] | None:
    """(3, 256) for a name that holds ``00003-of-00256``."""
    match = _NUMBERED.fullmatch(name)
    return None if match is None else (int(match["index"]), int(match["total"]))


def series_of(names: Iterable[str]) -> dict[tuple[str, str], list[str]]:
    """Names with ``-of-N`` in them, grouped by the text before and after their number."""
    series = defaultdict(list)
    for name in names:
        if match := _NUMBERED.fullmatch(name):
            series[match["before"], match["after"]].append(name)
    return dict(series)


def absent_names(names: Iterable[str]) -> list[str]:
    """The files that ``-of-N`` names promise and that are not among them."""
    absent = []
    for (before, after), members in series_of(names).items():
        numbers = dict(filter(None, map(number_of, members)))
        total = max(numbers.values())
        first = int(total in numbers and 0 not in numbers)  # Some writers count from one.
        width = min(map(len, members)) - len(before) - len(after)
        absent += [f"{before}{n:0{width}}{after}" for n in range(first, first + total) if n not in numbers]
    return sorted(absent)
