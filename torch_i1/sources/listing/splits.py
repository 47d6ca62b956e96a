"""Splits that only the names of folders and files tell of, as in ``test/cat.jpg`` and ``val-0001.tar``."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch_i1.base.choices import Choices
from torch_i1.base.wording import some
from torch_i1.errors import SourceError
from torch_i1.sources.containers.held_out import split_of_folder, split_of_shard, usual_name
from torch_i1.sources.containers.names import is_picture
from torch_i1.sources.listing.folders.finding import relative
from torch_i1.sources.listing.tree import Entry

# As in `test_0001.png`. A picture's name is too often its subject to choose a split by it.
_NUMBERED_PICTURE = re.compile(r"(?:test|val|valid|validation)[-_]?[0-9]+\.\w+", re.IGNORECASE)


def split_in(entry: Entry, root: str) -> str | None:
    """That of the outermost folder below ``root`` that has one, or else that of a shard's own name."""
    folder, _, name = relative(entry.path, root).rpartition("/")
    return split_of_folder(folder) or (None if is_picture(name) else split_of_shard(name))


@dataclass(frozen=True)
class Splitter:
    """Which files are of the split that was asked for. A file whose path names none is of ``"train"``."""

    root: str
    split: str | None
    """None takes every file."""

    @classmethod
    def of(
        cls,
        entries: Sequence[Entry],
        root: str,
        label: str,
        split: str,
        choices: Choices,
        notes: list[str],
        *,
        picked: bool = False,
    ) -> Self:
        """``picked`` says that the user named these files, and not just their folder. Warnings go to ``notes``."""
        counts, split = Counter(split_in(entry, root) or "train" for entry in entries), choices.split or split
        wanted, flag = usual_name(split), "--split {}" if choices.packing else 'split="{}"'
        held_out = sorted(counts.keys() - {"train"})
        if wanted == "train" and not held_out:
            notes += _suspect_pictures(entries, label)
        if not held_out and (wanted == "train" or choices.packing):
            return cls(root, None)
        if wanted not in counts and len(counts) == 1 and (wanted == "train" or choices.packing):
            if wanted == "train" and not picked:
                notes.append(f'{label} holds only the split "{held_out[0]}", which is read in the place of "train".')
            return cls(root, None)
        if wanted not in counts:
            raise SourceError(f"{label} has no split {split!r}. Pass one of: {some(counts, 20)}.")
        if wanted == "train":
            others = ", ".join(f"{name} ({counts[name]:,} files)" for name in held_out)
            notes.append(f"{label}: left out the split(s) {others}. {flag.format(held_out[0])} reads one.")
        return cls(root, wanted)

    def takes(self, entry: Entry) -> bool:
        return self.split is None or (split_in(entry, self.root) or "train") == self.split

    def may_hold(self, table: Entry) -> bool:
        """A table above the splits' folders has rows of them all."""
        return self.split is None or split_in(table, self.root) in (None, self.split)


def _suspect_pictures(entries: Sequence[Entry], label: str) -> list[str]:
    """A warning, if some pictures' names start with "train" and others' look held out."""
    if not any(entry.name.startswith("train") for entry in entries):
        return []
    if not (names := [each.name for each in entries if _NUMBERED_PICTURE.fullmatch(each.name)]):
        return []
    return [
        f'{label}: {len(names):,} picture(s) look held out, and are read as part of "train": {some(names, 3)}. '
        "Move them to a folder named after their split, or name the others with a glob."
    ]
