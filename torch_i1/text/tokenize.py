"""Captions to rows of token ids, through a Hugging Face tokenizer."""

import copy
import functools
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torch_i1.base import checks
from torch_i1.base.wording import first_line
from torch_i1.errors import ConfigError

# What a call of a tokenizer goes through, in transformers 4 or 5. Some models' classes put steps of their own there.
_ENCODING_METHODS = (
    *("__call__", "_call_one", "_switch_to_input_mode"),
    *("batch_encode_plus", "_batch_encode_plus", "_encode_plus"),
)


class Rows(NamedTuple):
    input_ids: NDArray[np.int64]
    attention_mask: NDArray[np.int64]
    truncated: int
    """How many of the captions were cut."""


class Tokenize:
    """How captions become ``input_ids`` and ``attention_mask``, each cut and padded to ``max_length``.

    ``name_or_tokenizer`` is a Hub name, a folder, or a transformers tokenizer, which is copied and never
    changed. It is loaded here, once, so that workers need no network. ``padding_side`` defaults to the
    tokenizer's own. ``special_tokens`` are added to the vocabulary, in order. A tokenizer that has no pad
    token pads with its end-of-text token, which needs no new row in the embedding table.
    """

    def __init__(
        self,
        name_or_tokenizer: Any,
        *,
        max_length: int = 256,
        padding_side: Literal["left", "right"] | None = None,
        special_tokens: Sequence[str] = (),
        trust_remote_code: bool = False,
    ) -> None:
        check_options(max_length, padding_side, special_tokens, trust_remote_code)
        tokenizer = _private_tokenizer(name_or_tokenizer, trust_remote_code)
        if special_tokens:
            tokenizer.add_tokens(list(special_tokens), special_tokens=True)
        if padding_side is not None:
            tokenizer.padding_side = padding_side
        if tokenizer.pad_token_id is None:
            if tokenizer.eos_token_id is None:
                raise ConfigError(
                    f"The tokenizer {tokenizer.name_or_path!r} has no pad or end-of-text token to pad with. "
                    "Load it yourself, set its pad_token, and pass the object."
                )
            tokenizer.pad_token = tokenizer.eos_token
        if max_length <= (markers := tokenizer.num_special_tokens_to_add()):
            raise ConfigError(f"max_length={max_length} leaves no room for text: the tokenizer itself adds {markers}.")
        self.tokenizer = tokenizer
        """The tokenizer in use, with the added tokens. Its ``len()`` is the embedding rows it needs."""
        self.max_length = int(max_length)
        self.padding_side: str = tokenizer.padding_side
        self.special_tokens = tuple(special_tokens)
        self.home_process = os.getpid()

    def __repr__(self) -> str:
        return (
            f"Tokenize({self.tokenizer.name_or_path!r}, max_length={self.max_length}, "
            f"padding_side={self.padding_side!r}, special_tokens={self.special_tokens})"
        )

    @functools.cached_property
    def markers(self) -> tuple[int, int]:
        """How many ids the tokenizer puts before and after any text. A cut keeps them."""
        mask = self.tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
        return mask.index(0), mask[::-1].index(0)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether a call of the tokenizer only hands the text to its Rust back end."""
        own, plain = type(self.tokenizer), import_transformers("Tokenizing", "text").PreTrainedTokenizerFast
        return issubclass(own, plain) and all(
            getattr(own, name, None) is getattr(plain, name, None) for name in _ENCODING_METHODS
        )


def whole_ids(tokenize: Tokenize, captions: Sequence[str]) -> list[list[int]]:
    """Each caption's ids, neither cut nor padded."""
    if os.getpid() != tokenize.home_process:
        # The tokenizer's thread pool does not survive a fork, and workers already share the cores.
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
    if not captions:
        return []
    tokenizer = tokenize.tokenizer
    if tokenize.is_plain and _is_set_for_whole_ids(tokenizer):
        # A fifth quicker than the call below, which also works out where in the text each token is.
        return [each.ids for each in tokenizer.backend_tokenizer.encode_batch_fast(list(captions))]
    encoded = tokenizer(list(captions), return_attention_mask=False, return_token_type_ids=False, verbose=False)
    ids: list[list[int]] = encoded["input_ids"]
    return ids


def _is_set_for_whole_ids(tokenizer: Any) -> bool:
    """Each call of a tokenizer leaves its options in the back end, and the user may have made one."""
    backend = tokenizer.backend_tokenizer
    same_splitting = backend.encode_special_tokens == tokenizer.split_special_tokens
    return same_splitting and backend.truncation is None and backend.padding is None


def padded_rows(tokenize: Tokenize, captions: Sequence[str]) -> Rows:
    """What the tokenizer gives with ``padding="max_length", truncation=True``, and a count of the cuts."""
    width = tokenize.max_length
    input_ids = np.full((len(captions), width), tokenize.tokenizer.pad_token_id, np.int64)
    attention_mask = np.zeros_like(input_ids)
    truncated = 0
    for row, ids in enumerate(whole_ids(tokenize, captions)):
        if len(ids) > width:
            truncated += 1
            before, after = tokenize.markers
            kept_ahead = before if tokenize.tokenizer.truncation_side == "left" else width - after
            del ids[kept_ahead : kept_ahead + len(ids) - width]
        start = width - len(ids) if tokenize.padding_side == "left" else 0
        input_ids[row, start : start + len(ids)] = ids
        attention_mask[row, start : start + len(ids)] = 1
    return Rows(input_ids, attention_mask, truncated)


def check_options(
    max_length: object = 1,
    padding_side: object = None,
    special_tokens: object = (),
    trust_remote_code: object = False,
) -> None:
    """Checks ``Tokenize``'s options without loading a tokenizer. Those that are left out pass."""
    checks.integer("max_length", max_length, least=1)
    checks.choice("padding_side", padding_side, ("left", "right", None))
    checks.flag("trust_remote_code", trust_remote_code)
    if (
        isinstance(special_tokens, str)
        or not isinstance(special_tokens, Sequence)
        or not all(isinstance(token, str) and token for token in special_tokens)
    ):
        raise checks.wrong("special_tokens", 'a list of texts, as in ["<|soi|>"]', special_tokens)


def _private_tokenizer(source: object, trust_remote_code: bool) -> Any:
    transformers = import_transformers("Tokenizing", "text")
    if isinstance(source, str | os.PathLike):
        tokenizer = from_pretrained(transformers.AutoTokenizer, source, "tokenizer", trust_remote_code)
        # Given a folder with a model's config and no vocabulary, transformers makes up an all but empty one.
        if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:
            raise ConfigError(f"{os.fspath(source)} has no vocabulary. Copy the tokenizer's files there too.")
    elif isinstance(source, transformers.PreTrainedTokenizerBase):
        tokenizer = copy.deepcopy(source)
    else:
        raise ConfigError(
            f"A tokenizer is a Hub name, a folder or a transformers tokenizer, not {type(source).__name__}."
        )
    if tokenizer.is_fast:
        # The first call would clear these, and fail if another thread were using the tokenizer.
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def import_transformers(purpose: str, extra: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise ConfigError(f"{purpose} needs transformers. Run: pip install 'torch_i1[{extra}]'") from error
    return transformers


def from_pretrained(auto_class: Any, name: str | os.PathLike[str], what: str, trust_remote_code: bool) -> Any:
    """Load from a Hub name or a folder. It never asks at the terminal whether to run a repository's code."""
    path = os.path.expanduser(name)
    try:
        return auto_class.from_pretrained(path, trust_remote_code=trust_remote_code)
    except Exception as error:  # transformers and its back ends raise many kinds, the bare one included
        if "trust_remote_code" in str(error):
            reason = "it needs code from its repository. If you trust that code, set trust_remote_code=true"
        elif "Repo id must" in str(error):
            reason = "there is no such folder, and it is not a Hub name"
        else:
            reason = first_line(error)
        raise ConfigError(f"The {what} {path!r} cannot be loaded: {reason}.") from error
