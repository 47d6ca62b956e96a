"""A table's files as batches of Arrow columns. Parquet is read where it lies, and text is converted once."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from torch_i1.base.wording import one_line
from torch_i1.errors import ConfigError
from torch_i1.sources.selection.cache import cached
from torch_i1.sources.selection.rule_files import Pinned, RuleFiles, open_file
from torch_i1.sources.selection.text_tables import convert
from torch_i1.storage import RangeReader, Shard
from torch_i1.tables import find_column

if TYPE_CHECKING:
    import pyarrow as pa

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")

_ROWS_AT_ONCE = 1 << 14
_READ_BYTES = 8 * 2**20


class TableBatch(NamedTuple):
    """Some rows of one file."""

    file: Shard
    rows: int
    schema: "pa.Schema"
    """All of the columns that these rows have."""
    columns: "list[pa.Array | None]"
    """Those that were asked for, with None for each that they lack."""
    typed: bool
    """False in a CSV file, whose cells are all text, whatever they mean."""
    points_may_group: bool = False
    """Whether its CSV file shows signs of a locale in which 1.200 is a whole number."""


def read_batches(files: RuleFiles, pinned: Pinned, on: str, wanted: Sequence[str]) -> Generator[TableBatch, None, None]:
    """All rows, always in the same order."""
    with files.open_reader() as reader:
        for file in pinned.files:
            if _is_parquet(reader, file):
                yield from _parquet_batches(reader, file, wanted)
            else:
                yield from _converted_batches(files, pinned, file, on, wanted)


@contextmanager
def blaming(where: str, advice: str) -> Iterator[None]:
    """Words Arrow's errors as faults of a user's file."""
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):  # These are the machine's.
            raise
        raise ConfigError(f"{where} cannot be read ({one_line(error)}). {advice}.") from None


def _is_parquet(reader: RangeReader, file: Shard) -> bool:
    name = file.name.lower()
    if name.endswith((*TEXT_SUFFIXES, *PARQUET_SUFFIXES)):
        return name.endswith(PARQUET_SUFFIXES)
    return bool(open_file(reader, file).read(4) == b"PAR1")


def _parquet_batches(reader: RangeReader, file: Shard, wanted: Sequence[str]) -> Iterator[TableBatch]:
    import pyarrow.parquet as pq

    source = open_file(reader, file)
    if file.size < 1024 and source.read().startswith(b"version https://git-lfs"):
        raise ConfigError(f"{file.path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    with blaming(file.path, "It is cut off, damaged or not Parquet. Download or write it again"):
        # Arrow's own threads would call back into Python, and outlive the read.
        parquet = pq.ParquetFile(source, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True)
        schema = parquet.schema_arrow.remove_metadata()
        names = [find_column(name, schema.names, file.path) for name in wanted]
        present = list(dict.fromkeys(filter(None, names)))
        if twice := [name for name in present if schema.names.count(name) > 1]:
            raise ConfigError(f"{file.path} has several columns named {twice[0]!r}. Rename them.")
        if not present:
            total = parquet.metadata.num_rows
            for start in range(0, total, _ROWS_AT_ONCE):
                yield TableBatch(file, min(total - start, _ROWS_AT_ONCE), schema, [None] * len(names), True)
            return
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=present, use_threads=False):
            yield TableBatch(file, len(batch), schema, [batch.column(name) if name else None for name in names], True)


def _converted_batches(
    files: RuleFiles, pinned: Pinned, file: Shard, on: str, wanted: Sequence[str]
) -> Iterator[TableBatch]:
    import pyarrow as pa

    key = [file.path, file.size, file.stamp or pinned.version, on]
    result = cached(files.cache_dir, "text", key, partial(convert, files, file, on))
    for start, stop in itertools.pairwise(result.facts["edges"]):
        batch = pa.ipc.open_stream(pa.py_buffer(result.files["batches"].read(start, stop))).read_next_batch()
        names = [find_column(name, batch.schema.names, file.path) for name in wanted]
        columns = [batch.column(name) if name else None for name in names]
        yield TableBatch(
            file, len(batch), batch.schema, columns, result.facts["typed"], result.facts["points_may_group"]
        )
