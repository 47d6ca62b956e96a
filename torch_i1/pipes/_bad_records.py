"""What becomes of a record that a pipe finds unusable: an error, a filler, or a gap."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from torchdata.nodes import BaseNode

from torch_i1.errors import RecordError, TooManyErrors
from torch_i1.pipes._base import Pipe, find, lineage
from torch_i1.pipes._context import Context
from torch_i1.pipes._global_plan import GlobalPlan
from torch_i1.pipes._spans import Span
from torch_i1.pipes.span_planner import SpanPlanner

T = TypeVar("T")
Outcome: TypeAlias = tuple[Span, T | RecordError]


def locate(error: RecordError, origin: Span, advice: str) -> RecordError:
    return type(error)(f'{origin.where}: {str(error).rstrip(".")}.\n{advice}, or pass on_error="skip".')


class BadRecords:
    """For the pipe that follows ``node``."""

    def __init__(self, node: BaseNode[Any], context: Context) -> None:
        self._context = context
        self._planner = planner = find(SpanPlanner, node)
        self._keeps_slots = planner is not None and planner.order == "global" and planner.remainder != "uneven"
        # A filler is fetched out of turn, which someone else's node cannot do.
        blocker = next((each for each in lineage(node) if each is planner or not isinstance(each, Pipe)), None)
        self._can_fill = self._keeps_slots and blocker is planner
        self._dropped_in_a_row = 0

    def settle(self, outcomes: Iterable[Outcome[T]], redo: Callable[[Span], Outcome[T]]) -> list[T]:
        """The sound values. ``redo`` gives the outcome for a filler."""
        values = []
        for span, value in outcomes:
            while isinstance(value, RecordError):
                self._context.report(span.shard.path, span.start, value)
                if not self._can_fill:
                    self._note_drop()
                    break
                assert self._planner is not None and isinstance(self._planner.plan, GlobalPlan)
                span, value = redo(self._planner.plan.filler_for(span))
            else:
                self._dropped_in_a_row = 0
                values.append(value)
        if not values and self._keeps_slots and self._planner and self._planner.layout.world_size > 1:
            raise TooManyErrors(
                "A whole batch is bad, so the ranks would fall out of step: fillers cannot pass through your own "
                'node. Use MapSamples in its place, move it after ResizeCrop, or pass remainder="uneven".'
            )
        return values

    def note_sound(self) -> None:
        self._dropped_in_a_row = 0

    def _note_drop(self) -> None:
        # A few bad records, repeated for ever, would never pass max_errors.
        self._dropped_in_a_row += 1
        if self._dropped_in_a_row > 1000 + 10 * len(self._context.tally.skipped):
            raise TooManyErrors("No sound record is left: the same bad ones keep coming. The log says why.")
