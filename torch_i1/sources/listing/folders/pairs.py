"""Pairs whose pictures have one name in several folders, such as ``control/1.png`` and ``target/1.png``."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch_i1.base.choices import Choices
from torch_i1.sources.containers.names import feature_names
from torch_i1.sources.listing.folders.finding import Files, relative
from torch_i1.sources.listing.folders.records import ListedRecord
from torch_i1.sources.listing.tree import Entry

# More folders than this with the same names are classes whose pictures were numbered.
_MOST_PAIRED_FOLDERS = 4


def names_folders(pictures: Sequence[Entry], root: str, choices: Choices) -> bool:
    """Whether the chosen pictures are folders here."""
    if not choices.image_columns:
        return False
    folders = {part for entry in pictures for part in relative(entry.path, root).split("/")[:-1]}
    return folders.issuperset(choices.image_columns)


def pair_up(pictures: Sequence[Entry], root: str, files: Files, choices: Choices) -> Iterator[ListedRecord]:
    """The suffixes may differ. A record has its main picture's name, and the text files of the first that has any."""
    labels, describe = choices.image_columns, files.tree.describe
    features = feature_names(labels) if choices.packing else labels
    sets: dict[str, dict[str, list[Entry]]] = defaultdict(dict)
    for entry in pictures:
        *folders, name = relative(entry.path, root).split("/")
        if (label := next((part for part in folders if part in labels), None)) is None:
            continue
        folders.remove(label)
        sets["/".join([*folders, name.rpartition(".")[0]])].setdefault(label, []).append(entry)
        files.used.add(entry.path)
    for found in sets.values():
        main = next(found[label][0] for label in labels if label in found)
        texts = [files.texts_of(entry) for label in labels for entry in found.get(label, ())]
        if odd := next((label for label in labels if len(found.get(label, ())) != 1), None):
            problem = f"{odd}/ has {'several pictures' if odd in found else 'no picture'} of that name"
            yield ListedRecord(describe(main.path), problem=problem)
        else:
            chosen = {feature: found[label][0] for feature, label in zip(features, labels, strict=True)}
            yield ListedRecord(describe(main.path), relative(main.path, root), chosen, next(filter(None, texts), {}))


def suspect_pairs(pictures: Sequence[Entry], label: str, choices: Choices) -> list[str]:
    """A warning, if a few folders side by side have pictures of the same names."""
    stems: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for entry in pictures:
        folder, _, name = entry.path.rpartition("/")
        parent, _, folder = folder.rpartition("/")
        stems[parent][folder].add(name.rpartition(".")[0])
    for folders in stems.values():
        first, *others = folders.values()
        if 0 < len(others) < _MOST_PAIRED_FOLDERS and len(first) > 1 and all(each == first for each in others):
            main, *further = folders
            how = f"schema=Schema(image={main!r}, extra_images={tuple(further)!r})"
            if choices.packing:
                how = " ".join(f"--image-folder {name}" for name in folders)
            return [
                f"{label}: the folders {', '.join(folders)} have pictures of the same names, and each is taken as a "
                f"record of its own. To pair them, pass {how}."
            ]
    return []
