"""Giving each record the captions and columns of its row in the joined tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torch_i1.engine.chunks import Examples, put, rows_by
from torch_i1.errors import ConfigError
from torch_i1.sources.source_set import ListedSource
from torch_i1.tfrecord.chunks import with_rows


class Join:
    """A kept column has one type in every batch. For a source without it, it is NaN or the empty string."""

    def __init__(self, parts: Sequence[ListedSource]) -> None:
        self._parts = parts
        kinds = [part.selection.kept_columns if part.rules.join else {} for part in parts]
        names = dict.fromkeys(name for each in kinds for name in each)
        self._kinds = {name: _common_kind(name, [each.get(name) for each in kinds]) for name in names}

    def __call__(self, examples: Examples) -> Examples:
        names, count = examples.columns["name"], len(examples.spans)
        captions = examples.columns["caption"]
        kept: dict[str, Any] = {name: _blank(kind, count) for name, kind in self._kinds.items()}
        for source, rows in rows_by(range(len(self._parts)), examples.spans).items():
            if self._parts[source].rules.join:
                joined = self._parts[source].selection.joined([names[row] for row in rows])
                if joined.captions:
                    captions = with_rows(captions, rows, joined.captions)
                for name, values in joined.columns.items():
                    if isinstance(values, list):
                        put(kept[name], rows, values)
                    else:
                        kept[name][rows] = values
        tensors = {name: torch.from_numpy(values) for name, values in kept.items() if not isinstance(values, list)}
        return Examples(examples.spans, examples.columns | {"caption": captions} | kept | tensors)


def _common_kind(name: str, kinds: Sequence[Any]) -> Any:
    given = [kind for kind in kinds if kind is not None]
    if (texts := sum(kind is str for kind in given)) == len(given):
        return str
    if texts:
        raise ConfigError(f"The joined column {name!r} is text for some sources and numbers for others. Rename one.")
    return np.result_type(*given, *([np.float32] if len(given) < len(kinds) else []))


def _blank(kind: Any, count: int) -> Any:
    return [""] * count if kind is str else np.full(count, np.nan if kind.kind == "f" else 0, kind)
