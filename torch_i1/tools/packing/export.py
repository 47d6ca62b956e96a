"""Items as a Hugging Face image folder, which ``pack`` takes back."""

import itertools
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from torch_i1.errors import ConfigError, I1Error
from torch_i1.image.header import image_format
from torch_i1.sources.containers import exported
from torch_i1.sources.containers.names import NAME_COLUMN, is_picture
from torch_i1.storage.staging import Staging, output_folder
from torch_i1.tfrecord.tensors import Array
from torch_i1.tools.packing import kept_features
from torch_i1.tools.packing.items import Item, Outcome, Problem

_TABLE, _IMAGES, _TENSORS = "metadata.jsonl", "images", "tensors"
_RECORDS_PER_FOLDER = 1000
_MAX_LABEL_BYTES = 80


def export(
    entries: Iterable[Item | Problem], folder: str, *, limit: int | None, on_problem: Callable[[Problem], object]
) -> Outcome:
    path = output_folder(folder)
    if path.is_dir() and (present := [name for name in os.listdir(path) if not name.startswith(".")]):
        raise ConfigError(f"{folder} is not empty (it holds {min(present)}). Choose a new folder.")
    outcome, staging = Outcome(), Staging(path)
    try:
        with (staging.path / f"{_TABLE}.part").open("x", encoding="utf-8") as table:
            for entry in entries:
                if isinstance(entry, Problem):
                    outcome.problems.append(entry)
                    on_problem(entry)
                    continue
                row = _write_files(entry, outcome.records, staging.path)
                table.write(json.dumps(row, ensure_ascii=False) + "\n")
                outcome.count(entry)
                if outcome.records == limit:
                    break
        if not outcome.records:
            raise I1Error(f"There is no sound record, so {folder} was not written.")
        folders = [(name, name) for name in (_IMAGES, _TENSORS) if (staging.path / name).exists()]
        staging.publish([*folders, (f"{_TABLE}.part", _TABLE)])
    finally:
        staging.discard()
    return outcome


def _write_files(item: Item, number: int, root: Path) -> dict[str, Any]:
    """Returns the table's row. The record's number makes each path unique; its name only lends some letters to it."""
    name = item.name.rpartition(".")[0] if is_picture(item.name) else item.name
    stem = f"{number // _RECORDS_PER_FOLDER:05d}/{number:08d}-{_label(name)}".rstrip("-")
    row: dict[str, Any] = {"file_name": None}
    for place, (feature, data) in enumerate(item.pictures.items()):
        assert isinstance(data, bytes)
        role = f".{place}-{_label(feature)}" if place else ""
        file_name = f"{_IMAGES}/{stem}{role}.{image_format(data)}"
        with _create(root / file_name) as file:
            file.write(data)
        row[f"{feature}_file_name" if place else "file_name"] = file_name
    places = itertools.count()

    def save(feature: str, tensor: Array) -> str:
        file_name = f"{_TENSORS}/{stem}.{next(places)}-{_label(feature)}.npy"
        with _create(root / file_name) as file:
            np.save(file, tensor)
        return file_name

    row |= {"caption": list(item.captions), NAME_COLUMN: item.name}
    return row | ({exported.COLUMN: kept_features.to_json(item.keep, save)} if item.keep else {})


def _create(path: Path) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("xb")


def _label(text: str) -> str:
    """Letters and digits, which are safe on any filesystem. The end of a path says more than its start."""
    safe = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", text))
    return safe.encode()[-_MAX_LABEL_BYTES:].decode(errors="ignore").strip("_")
