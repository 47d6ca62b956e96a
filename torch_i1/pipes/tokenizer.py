"""The pipe that tokenizes captions."""

import torch
from torchdata.nodes import BaseNode

from torch_i1.errors import ConfigError
from torch_i1.pipes._base import MapPipe
from torch_i1.pipes._spans import Columns
from torch_i1.text.tokenize import Tokenize, padded_rows


class Tokenizer(MapPipe[Columns]):
    """Adds int64 ``input_ids`` and ``attention_mask`` for a batch's captions, and counts the cut ones."""

    def __init__(self, node: BaseNode[Columns], tokenize: Tokenize) -> None:
        super().__init__(node)
        if not isinstance(tokenize, Tokenize):
            raise ConfigError(f"tokenize must be a Tokenize(name_or_tokenizer), not {type(tokenize).__name__}.")
        self._tokenize = tokenize

    def process(self, chunk: Columns) -> Columns:
        captions = chunk.get("caption")
        if captions is None or not all(isinstance(caption, str) for caption in captions):
            raise ConfigError(
                'Tokenizer needs one caption a sample. Put a CaptionSampler before it, without caption="all".'
            )
        rows = padded_rows(self._tokenize, captions)
        self.context.tally.truncated_captions += rows.truncated
        return {
            **chunk,
            "input_ids": torch.from_numpy(rows.input_ids),
            "attention_mask": torch.from_numpy(rows.attention_mask),
        }
