"""What a path turns out to name."""

from dataclasses import dataclass, field

from torch_i1.sources.listing.tree import Entry
from torch_i1.storage.shard import Shard


@dataclass
class FileSet:
    """The shards that a path names, and what the user should be warned of about that choice."""

    files: list[Entry] = field(default_factory=list)
    whole_folders: set[str] = field(default_factory=set)
    """Folders that were asked for as a whole, so that an absent shard is a surprise."""
    notes: list[str] = field(default_factory=list)
    bundles: list[Shard] = field(default_factory=list)
    """Shards that are made of a folder's pictures. They follow the files."""

    def extend(self, other: "FileSet") -> None:
        self.files += other.files
        self.whole_folders |= other.whole_folders
        self.notes += other.notes
        self.bundles += other.bundles
