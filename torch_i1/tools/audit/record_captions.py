"""Each record's captions as the run has them: joined, and with those marked that it can draw."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch_i1.base.wording import first_line
from torch_i1.engine.chunks import BadRecord, ByRow, Examples, Record, Records, Span, Spans
from torch_i1.engine.options import CaptionChoice
from torch_i1.engine.stages.captions import choose_captions
from torch_i1.engine.stages.join import Join
from torch_i1.engine.stages.parse import parse_examples
from torch_i1.errors import SchemaError
from torch_i1.sources.source_set import ListedSource
from torch_i1.text.captions import POLICIES
from torch_i1.tfrecord.schema import Schema, read_sample
from torch_i1.tools.audit.tally import Reading

_RECORDS_PARSED_AT_ONCE = 64


class Captioned(NamedTuple):
    name: str
    where: str
    key: str
    texts: list[str]
    candidates: Sequence[int] | None
    """The texts of which the run draws one. None if it takes all."""


class CaptionReader:
    """Parses and joins with the loader's own stages. What cannot be used becomes a ``Reading`` with a problem."""

    def __init__(self, part: ListedSource, choice: CaptionChoice) -> None:
        self._schema = Schema(image=None, caption=part.schema.caption, name=part.schema.name)
        self._join, self._choice = Join([part]) if part.rules.join else None, choice
        self.with_captions = self.without_captions = 0

    def read(self, items: Iterator[Record | Reading]) -> Iterator[Captioned | Reading]:
        while chunk := list(itertools.islice(items, _RECORDS_PARSED_AT_ONCE)):
            records = [item for item in chunk if isinstance(item, Record)]
            parsed = iter(self._parse(records) if records else ())
            yield from (next(parsed) if isinstance(item, Record) else item for item in chunk)

    def _parse(self, records: list[Record]) -> list[Captioned | Reading]:
        parsed = parse_examples(Records.of(records), schemas=[self._schema], join=self._join)
        if not isinstance(parsed, ByRow):
            spans, columns = (record.origin for record in records), parsed.columns
            return list(map(self._captioned, spans, columns["name"], columns["key"], columns["caption"]))
        return [
            self._unusable(record, row.problem)
            if isinstance(row, BadRecord)
            else self._captioned(record.origin, row["name"], row["key"], row["caption"])
            for record, row in zip(records, parsed.rows, strict=True)
        ]

    def _unusable(self, record: Record, problem: str) -> Reading:
        name = ""
        with contextlib.suppress(SchemaError):
            name = read_sample(record.payload, Schema(image=None, caption=None, name=self._schema.name))["name"]
        return Reading(name, record.origin.where, problem=problem, key=record.origin.key)

    def _captioned(self, span: Span, name: str, key: str, captions: list[str]) -> Captioned | Reading:
        self.with_captions += bool(captions)
        self.without_captions += not captions
        # The loader tokenizes "" for a record with no caption.
        texts, choice = captions or [""], self._choice
        if isinstance(choice, str):
            return Captioned(
                name, span.where, key, texts, None if choice == "all" else POLICIES[choice].candidates(texts)
            )
        try:
            example = Examples(Spans.of([span]), {"caption": [list(captions)]})
            (chosen,) = choose_captions(example, choices=[choice], dropout=0).columns["caption"]
        except Exception as error:  # the user's code runs here
            problem = f"the caption function failed: {type(error).__name__}: {first_line(error)}"
            return Reading(name, span.where, problem=problem, key=key)
        # The function may have written a caption of its own.
        texts = texts if chosen in texts else [*texts, chosen]
        return Captioned(name, span.where, key, texts, [texts.index(chosen)])
