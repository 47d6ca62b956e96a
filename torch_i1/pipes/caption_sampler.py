"""The pipe that picks captions."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

import torch
from torchdata.nodes import BaseNode

from torch_i1 import _checks
from torch_i1.order.hashing import unit_floats
from torch_i1.pipes._base import MapPipe
from torch_i1.pipes._spans import Columns, Dice, origins_of
from torch_i1.text.captions import POLICIES, Policy

CaptionChoice: TypeAlias = Literal["short2", "shortest", "random", "first", "all"] | Callable[..., str]


class CaptionSampler(MapPipe[Columns]):
    """Replaces each record's list of captions by one of them. The options are as in ``I1Dataset``."""

    def __init__(
        self, node: BaseNode[Columns], *, caption: CaptionChoice = "short2", caption_dropout: float = 0.0
    ) -> None:
        super().__init__(node)
        self._dropout = _checks.number("caption_dropout", caption_dropout, most=1)
        self._policy: Policy | None
        if callable(caption):
            self._policy = partial(_ask_user, caption, _takes_generator(caption))
        elif isinstance(caption, str) and caption in (*POLICIES, "all"):
            self._policy = POLICIES.get(caption)
        else:
            raise _checks.wrong("caption", f"one of {', '.join(map(repr, [*POLICIES, 'all']))} or a callable", caption)

    def process(self, chunk: Columns) -> Columns:
        dice, policy = Dice(origins_of(chunk)), self._policy
        chosen = list(chunk["caption"])
        if policy:
            draws = dice.roll("caption").tolist()
            chosen = [policy(captions, draw) if captions else "" for captions, draw in zip(chosen, draws, strict=True)]
        if self._dropout:
            for row in (unit_floats(dice.roll("dropout")) < self._dropout).nonzero()[0]:
                chosen[row] = "" if policy else [""] * len(chosen[row])
        return {**chunk, "caption": chosen}


def _takes_generator(function: Callable[..., str]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Built-ins such as max.
        return False
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and (
        positional[1].default is inspect.Parameter.empty or positional[1].name == "generator"
    )


def _ask_user(function: Callable[..., str], with_generator: bool, captions: Sequence[str], draw: int) -> str:
    chosen = function(captions, torch.Generator().manual_seed(draw)) if with_generator else function(captions)
    if not isinstance(chosen, str):
        raise _checks.wrong("The caption function's result", "a string", chosen)
    return chosen
