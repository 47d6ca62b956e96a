"""From the input to a published dataset, on any number of ranks, carrying on from what an earlier run finished.

The ranks encode partitions of the input into pieces, and then copy those into shards. Neither step depends on who
takes what, so the dataset is the same for any number of ranks and kills.

Files that are kept as they are need no encoding, so that copy would halve the speed. Their partitions are as large
as shards, and their pieces become the shards.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version

from torch_i1.base.parallel import in_order
from torch_i1.errors import ConfigError
from torch_i1.sources.catalog import BESIDE_FOLDER
from torch_i1.storage.staging import Staging, staging_path
from torch_i1.tools.packing.cutting import ShardCutter
from torch_i1.tools.packing.items import Outcome, Problem
from torch_i1.tools.packing.pieces import Partition, Piece, write_pieces
from torch_i1.tools.packing.shard_notes import has_notes, survey_path
from torch_i1.tools.ranks import Ranks
from torch_i1.writer.dataset_writer import DEFAULT_SHARD_BYTES
from torch_i1.writer.destination import Destination, StagedShard
from torch_i1.writer.encoding import Encoder

# Copying is partly Python, so more threads than this only wait for the GIL.
_MOST_COPYING_THREADS = 4
_SHARD_LEEWAY = 16


@dataclass(frozen=True)
class PackResult:
    outcome: Outcome
    shards: Sequence[StagedShard]
    """Empty if there was no record, and nothing was written."""


@dataclass(frozen=True, kw_only=True)
class Packer:
    destination: Destination
    encoder: Encoder
    shards: int | None
    threads: int
    ranks: Ranks
    on_problem: Callable[[Problem], object]
    """Called once for each, by the rank that meets it. Those of an earlier run come first."""
    on_start: Callable[[int | None, int], object]
    """Told this rank's number of entries if that is known, and the records that an earlier run has left."""
    advance: Callable[[int], object]

    @property
    def partition_bytes(self) -> int | None:
        """How large a folder's partitions should be, if their pieces are to become shards."""
        return DEFAULT_SHARD_BYTES if self.encoder.images.keep_bytes and not self.shards else None

    @property
    def _shard_sizes(self) -> range:
        """Those at which a piece is left as a shard. Smaller ones are joined, and larger ones are cut."""
        usual = self.partition_bytes
        return range(usual // _SHARD_LEEWAY, usual * _SHARD_LEEWAY) if usual else range(0)

    def run(self, partitions: Sequence[Partition]) -> PackResult:
        pieces, ranks = self._pieces(partitions), self.ranks
        ranks.check_alike(hashlib.sha256(ascii([each.account_path for each in pieces]).encode()).digest(), "input")
        with self._staging() as staging:
            self._encode(pieces, ranks.gather(self._take_stock(staging, pieces) if staging else [])[0])
            ranks.wait_for_all()
            cutter = self._cutter(pieces)
            own = ranks.share(ranks.gather(cutter.unwritten() if staging else [])[0])
            threads = min(self.threads, _MOST_COPYING_THREADS)
            list(in_order(cutter.write, own, threads=threads, ahead=threads, abort=lambda: None))
            ranks.wait_for_all()
            if staging and cutter.shards:
                self.destination.warn_of(self.destination.publish(staging, cutter.shards, cutter.survey()))
            elif staging:
                staging.discard()
        return PackResult(cutter.outcome, cutter.shards)

    def _pieces(self, partitions: Sequence[Partition]) -> list[Piece]:
        # Another release of either may give other pixels.
        settings = ascii((self.encoder, self._shard_sizes, version("torch_i1"), version("pillow")))
        folder, pieces, seen = staging_path(self.destination.folder), [], Counter[str]()
        for partition in partitions:
            seen[identity := ascii(partition.identity)] += 1
            pieces.append(Piece.of(partition, seen[identity], settings, folder))
        return pieces

    def _cutter(self, pieces: Sequence[Piece]) -> ShardCutter:
        folder = staging_path(self.destination.folder)
        return ShardCutter(pieces, folder, self.shards, DEFAULT_SHARD_BYTES, self._shard_sizes)

    @contextmanager
    def _staging(self) -> Iterator[Staging | None]:
        """The first rank holds the folder. After a failure it stays if it has anything to carry on from."""
        staging = Staging(self.destination.folder, keep_leftovers=True) if self.ranks.is_first else None
        try:
            yield staging
        except BaseException as error:
            if staging and self.ranks.size == 1 and not any(staging.path.glob("*.json")):
                staging.discard()
            if isinstance(error, OSError) and error.errno:
                raise self.destination.explain(error) from None
            raise
        finally:
            if staging:
                staging.unlock()

    def _take_stock(self, staging: Staging, pieces: Sequence[Piece]) -> list[int]:
        """Clears away what is of no use to this run. Returns the numbers of the pieces that are still to be made."""
        done = [piece for piece in pieces if piece.account_path.exists()]
        names = set[str]()
        if len(done) == len(pieces) and (cutter := self._cutter(pieces)).can_finish():
            names = {*cutter.file_names(), BESIDE_FOLDER}
        else:
            done = [piece for piece in done if piece.has_records()]
        for piece in done:
            names |= {piece.account_path.name, piece.records_path.name}
            if has_notes(piece.records_path):
                names |= {survey_path(piece.records_path).name, BESIDE_FOLDER}
        staging.keep_only(names)
        return [number for number, piece in enumerate(pieces) if piece.account_path.name not in names]

    def _encode(self, pieces: Sequence[Piece], to_do: Sequence[int]) -> None:
        if not staging_path(self.destination.folder).is_dir():
            raise ConfigError(
                f"Rank {self.ranks.rank} does not see what rank 0 writes in {self.destination.folder}. "
                "Choose a folder that all nodes share."
            )
        earlier, own = Outcome(), [pieces[number] for number in self.ranks.share(to_do)]
        for number in sorted(set(range(len(pieces))).difference(to_do)) if self.ranks.is_first else ():
            earlier.add(pieces[number].read_account().outcome)
        counts = [piece.partition.count for piece in own]
        self.on_start(None if None in counts else sum(filter(None, counts)), earlier.records)
        for problem in earlier.problems:
            self.on_problem(problem)
        write_pieces(
            own,
            self.encoder,
            shard_sizes=self._shard_sizes,
            threads=self.threads,
            on_problem=self.on_problem,
            advance=self.advance,
        )
