"""Adding shards to a dataset whose own shards keep their names and bytes, so that jobs can go on reading them.

A name ends in ``-of-N``. New shards count on past that N, and the template in ``dataset_info.json`` tells TFDS so.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch_i1.base.wording import some
from torch_i1.errors import ConfigError
from torch_i1.sources.description import FEATURES_NAME
from torch_i1.tfrecord.tfds import METADATA_NAME, appended_template, number_of, parse_metadata

_DIFFERENT = object()


class Existing:
    """A whole dataset of plain shards, with both of its descriptions. Raises ConfigError for any other."""

    def __init__(self, folder: Path, split: str, shards: Sequence[str]) -> None:
        try:
            content = (folder / METADATA_NAME).read_bytes()
            self._lengths, self._info = parse_metadata(content)[split].shard_lengths, json.loads(content)
            self._features = dict(json.loads((folder / FEATURES_NAME).read_bytes())["featuresDict"]["features"])
            self._stem, self._total = shards[0].rpartition(".tfrecord-")[0], (number_of(shards[0]) or (0, 0))[1]
        except (OSError, ValueError, LookupError, TypeError):
            raise ConfigError(
                f"{folder} has no {METADATA_NAME} and {FEATURES_NAME} that describe its shards, so nothing can be "
                "added to it. Write to another folder, and list both as the source."
            ) from None
        self._split, declared = split, {self._name(number) for number in range(len(self._lengths))}
        if absent := declared.difference(shards):
            raise ConfigError(f"{folder} lacks {some(sorted(absent))}, so nothing can be added to it. Restore them.")
        if extra := set(shards) - declared:
            raise ConfigError(
                f"{folder} holds {some(sorted(extra))}, which {METADATA_NAME} does not declare, as after an append "
                "that was killed in its last moment. Move them away, and append again."
            )
        self._size = sum((folder / name).stat().st_size for name in shards)

    def names_of_next(self, count: int) -> list[str]:
        return [self._name(len(self._lengths) + number) for number in range(count)]

    def info_with(self, lengths: Sequence[int], size: int) -> dict[str, Any]:
        changes = {
            "filepathTemplate": appended_template(self._total),
            "numBytes": str(self._size + size),
            "shardLengths": [str(length) for length in (*self._lengths, *lengths)],
        }
        splits = [each | changes if each["name"] == self._split else each for each in self._info["splits"]]
        return {**self._info, "splits": splits}

    def features_with(self, added: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The description that fits the old records and the new, and the features that it has to leave out."""
        new = added["featuresDict"]["features"]
        merged = {name: _merge(self._features.get(name), new.get(name)) for name in {*self._features, *new}}
        fitting = {name: each for name, each in merged.items() if each is not _DIFFERENT}
        return {**added, "featuresDict": {"features": fitting}}, sorted(merged.keys() - fitting.keys())

    def _name(self, number: int) -> str:
        return f"{self._stem}.tfrecord-{number:05d}-of-{self._total:05d}"


def _merge(old: Any, new: Any, key: str = "") -> Any:
    if old == new:
        return old
    if key == "encodingFormat":  # TFDS decodes either.
        return "png"
    if key == "dimensions" and len(old) == len(new):
        return [side if side == other else "-1" for side, other in zip(old, new, strict=True)]
    if not (isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys()):
        return _DIFFERENT
    merged = {key: _merge(old[key], new[key], key) for key in old}
    # TFDS can work out only one side of a tensor from its bytes.
    is_open = (
        key == "tensor"
        and isinstance(shape := merged.get("shape"), dict)
        and shape.get("dimensions", []).count("-1") > 1
    )
    return _DIFFERENT if is_open or _DIFFERENT in merged.values() else merged
