"""Holds a tokenizer against the embedding table of its model."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch_i1.base.wording import first_line
from torch_i1.errors import ConfigError
from torch_i1.text.tokenize import Tokenize, from_pretrained, import_transformers

_TEXT_PARTS = ("text_config", "llm_config", "language_config", "text_encoder", "encoder")
_ADVICE = (
    "Name the model that the ids go into, with --model or tokenizer.model, "
    "or give its rows, with --embedding-rows or the flow's codebook_size."
)
_TOKENS_SHOWN = 5


@dataclass
class CaptionTokenizer:
    """Loaded when a flow first needs it."""

    source: Any
    options: Mapping[str, Any]
    model: str | None
    _findings: dict[int, list[str]] = field(default_factory=dict, init=False)

    @functools.cached_property
    def tokenize(self) -> Tokenize:
        return Tokenize(self.source, **self.options)

    @functools.cached_property
    def rows(self) -> int:
        return embedding_rows(self.model or self.tokenize.tokenizer.name_or_path)

    def tokens_without_rows(self, rows: int) -> list[str]:
        """Findings that hold whatever the captions say. Ids may have gaps, so the tokenizer's length does not tell."""
        if rows not in self._findings:  # Listing a vocabulary is slow, and a mixture's sources would each ask.
            self._findings[rows] = _tokens_without_rows(self.tokenize, rows)
        return self._findings[rows]


def embedding_rows(model: str) -> int:
    """From the model's config.json alone, so that no weights are fetched and no repository's code runs."""
    transformers = import_transformers("Reading a model's config", "text")
    try:
        config, _ = transformers.PretrainedConfig.get_config_dict(os.path.expanduser(model))
    except Exception as error:  # transformers and the Hub client raise many kinds
        raise ConfigError(f"The config of {model!r} cannot be read: {first_line(error)}. {_ADVICE}") from None
    rows = _rows_in(config)
    if rows is None and config.get("model_type") in transformers.CONFIG_MAPPING:
        # The file leaves out what equals its class's default.
        whole = from_pretrained(transformers.AutoConfig, model, "config", trust_remote_code=False)
        rows = _rows_in(whole.to_dict())
    if rows is None:
        raise ConfigError(f"{model!r} has no config.json that gives the embedding table's size. {_ADVICE}")
    return rows


def _rows_in(config: Mapping[str, Any]) -> int | None:
    for part in [*map(config.get, _TEXT_PARTS), config]:
        if isinstance(part, Mapping) and isinstance(vocabulary := part.get("vocab_size"), int):
            # In OLMo and LLaDA this is the padded table's rows. In ALBERT it is a width, and far smaller.
            padded = part.get("embedding_size")
            return padded if isinstance(padded, int) and padded > vocabulary else vocabulary
    return None


def _tokens_without_rows(tokenize: Tokenize, rows: int) -> list[str]:
    stray = sorted((code, token) for token, code in tokenize.tokenizer.get_vocab().items() if code >= rows)
    if not stray:
        return []
    (first, _), (last, _) = stray[0], stray[-1]
    which = f"id {first}" if first == last else f"the {len(stray):,} tokens with ids {first} to {last}"
    shown = ", ".join(f"{token!r} ({code})" for code, token in stray[:_TOKENS_SHOWN])
    more = f" and {len(stray) - _TOKENS_SHOWN:,} more" if stray[_TOKENS_SHOWN:] else ""
    return [
        f"The embedding table has {rows:,} rows, and none for {which}: {shown}{more}. Resize it to {last + 1:,} "
        "rows; if your trainer does, give that as --embedding-rows or the flow's codebook_size."
    ]
