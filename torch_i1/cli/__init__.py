"""The ``torch-i1`` command.

Each command is a module of this package, named after it, with ``add_arguments(parser)``, ``run(args) -> int``
and an ``EXAMPLE``; its docstring is its help. It imports anything heavy inside ``run``, so help is instant.
"""

from collections.abc import Sequence

from torch_i1.cli._frame import dispatch

__all__ = ["main"]

_COMMANDS = {
    "check-tokens": "find token ids outside the embedding table, and captions that get cut",
}
_EXAMPLE = "torch-i1 check-tokens --config train.yaml --samples 1000"


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The status is 0 if all is well, 1 for problems in the data, 2 for a wrong call."""
    return dispatch(_COMMANDS, _EXAMPLE, argv)
