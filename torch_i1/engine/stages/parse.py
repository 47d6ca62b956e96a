"""From stored bytes to columns. Each function tries the whole chunk in C, and otherwise goes record by record."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch_i1.base.packed import Buffer, Slices
from torch_i1.engine.chunks import BadRecord, ByRow, Examples, Frames, Record, Records, Span, put, rows_by
from torch_i1.engine.collation import Sample, sample_at
from torch_i1.engine.stages.join import Join
from torch_i1.errors import SchemaError
from torch_i1.sources.containers.usual_samples import usual_payloads
from torch_i1.sources.scanner import scanner_for
from torch_i1.storage import Shard
from torch_i1.tfrecord.chunks import read_columns, sound_payloads
from torch_i1.tfrecord.schema import Schema, read_sample
from torch_i1.tfrecord.splitting import describe_oversize


def check_frames(
    frames: Frames, *, read_again: Callable[[Shard, int, int], Buffer], max_record_bytes: int
) -> Records | ByRow[Records, Record]:
    """Checks both checksums of each TFRecord, and unpacks the records of other containers."""
    if (payloads := sound_payloads(frames.data)) is not None:
        return Records(frames.spans, payloads)
    usual = usual_payloads(frames.spans.fields["shard"], frames.data, max_record_bytes)
    if len(taken := list(filter(None, usual))) == len(usual):
        return Records(frames.spans, taken)

    def check(span: Span, data: Buffer, payload: bytes | None) -> Record | BadRecord:
        if payload:
            return Record(span, payload)
        read = partial(read_again, span.shard)
        scanner = scanner_for(span.shard, read, max_record_bytes)
        if problem := span.problem or describe_oversize(span.stop - span.start, max_record_bytes):
            return BadRecord.corrupt(span, problem)
        if (found := scanner.unpack(span.start, data)).problem:
            # A network filesystem can return wrong bytes once.
            found = scanner.unpack(span.start, read(span.start, span.stop))
        return BadRecord.corrupt(span, found.problem) if found.problem else Record(span, found.payload)

    rows = list(map(check, frames.spans, frames.data, usual))
    if len(sound := [row.payload for row in rows if isinstance(row, Record)]) == len(rows):
        return Records(frames.spans, sound)
    return ByRow(rows, Records.of, lambda filler: filler.rows()[0])


def parse_examples(
    records: Records, *, schemas: Sequence[Schema], join: Join | None
) -> Examples | ByRow[Examples, Sample]:
    """The features, what is joined to them, and each record's key, source and whether it is a filler.

    ``schemas`` has one for each source, or one for all.
    """
    spans, finish = records.spans, join or (lambda examples: examples)
    labels = {
        "key": spans.keys(),
        "source": list(spans.fields["source"]),
        "filler": list(map(bool, spans.fields["attempt"])),
    }
    if (columns := _read_columns(records, schemas)) is not None:
        return finish(Examples(spans, columns | labels))

    def parse(row: int, record: Record) -> Sample | BadRecord:
        try:
            sample = read_sample(record.payload, schemas[record.origin.source if schemas[1:] else 0])
        except SchemaError as error:
            return BadRecord.of(record.origin, error, "Name the features with schema=Schema(...)")
        sample |= sample_at(labels, row) | {"origin": record.origin}
        return _only_sample(join(Examples.of([sample]))) if join else sample

    return ByRow([parse(*each) for each in enumerate(records.rows())], Examples.of, _only_sample)


def _read_columns(records: Records, schemas: Sequence[Schema]) -> dict[str, Any] | None:
    if len(schemas) == 1:
        return read_columns(records.payloads, schemas[0])
    columns: dict[str, Any] = {}
    for schema, rows in rows_by(schemas, records.spans).items():
        if (part := read_columns([records.payloads[row] for row in rows], schema)) is None:
            return None
        for name, values in part.items():
            put(columns.setdefault(name, [None] * len(records.spans)), rows, values)
    return columns | {key: Slices.of(columns[key]) for key in schemas[0].image_keys}


def _only_sample(filler: Examples) -> Sample:
    return {name: column[0] for name, column in filler.as_lists().items()}
