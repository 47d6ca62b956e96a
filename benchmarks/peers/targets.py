"""The targets, and whether a run met them."""

from dataclasses import dataclass
from typing import Literal

from benchmarks.peers.plan import LIMIT, PEERS
from benchmarks.peers.results import Result, Results


@dataclass(frozen=True)
class Target:
    title: str
    workload: str
    contender: str
    rivals: tuple[str, ...]
    """The figure is the contender's rate over the fastest of these. Without any, it is its time with the GIL."""
    bound: float | None
    """The least ratio, or the most time. None is a figure that is only reported."""
    unit: Literal["times", "share", "microseconds"] = "times"


@dataclass(frozen=True)
class Verdict:
    title: str
    unit: str
    bound: float | None
    outcome: Literal["met", "MISSED", "reported", "not judged"]
    measured: float | None = None
    """From the medians."""
    by_round: tuple[float, ...] = ()
    note: str = ""


TARGETS = (
    Target("256 px: I1Loader / fastest peer", "png256", "i1loader", PEERS, 3),
    Target("256 px: I1Loader / inflating alone", "png256", "i1loader", (LIMIT,), 0.6, "share"),
    Target("256 px: I1Loader / DataLoader over Pillow", "png256", "i1loader", ("pillow",), 4),
    Target("256 px: DataLoader(I1Dataset) / fastest peer", "png256", "plain", PEERS, 1.5),
    Target("512 px: I1Loader / fastest peer", "png512", "i1loader", PEERS, 3),
    Target("1024 px: I1Loader / fastest peer", "png1024", "i1loader", PEERS, 3),
    Target("512 to 256 px: I1Loader / DataLoader over Pillow", "resize", "i1loader", ("pillow",), 2.5),
    Target("JPEG: I1Loader / DataLoader over Pillow", "jpeg", "i1loader", ("pillow",), 1),
    Target("Two threads on two cores / one on one core", "threads", "two-threads", ("one-thread",), 1.8),
    Target("Two threads on two cores / one on two cores", "threads", "two-threads", ("one-thread-two-cores",), None),
    Target("Time with the GIL held, per image", "gil", "py-spy", (), 25, "microseconds"),
    Target("Time with the GIL held, a core to spare", "gil", "py-spy-spare-core", (), None, "microseconds"),
    Target("5 ms a read / warm", "storage", "slow-reads", ("i1loader",), 0.8, "share"),
    Target("One pass: cold page cache / warm", "storage", "cold-pass", ("warm-pass",), None, "share"),
)


def judge(results: Results) -> list[Verdict]:
    return [_judge(each, results.workloads[each.workload]) for each in TARGETS if each.workload in results.workloads]


def _judge(target: Target, results: dict[str, Result]) -> Verdict:
    heading = target.title, target.unit, target.bound
    needed = target.contender, *target.rivals
    if failed := [name for name in needed if name in results and results[name].error]:
        return Verdict(*heading, "MISSED", note=f"{', '.join(failed)} failed")
    left_out = [name for name in needed if name not in results]
    notes = [f"{', '.join(left_out)} not run"] if left_out else []
    rivals = [name for name in target.rivals if name in results]
    if target.contender in left_out or (target.rivals and not rivals):
        return Verdict(*heading, "not judged", note=notes[0])
    ours = results[target.contender]
    if rivals:
        fastest = max(rivals, key=lambda name: results[name].median())
        measured = ours.median() / results[fastest].median()
        by_round = [own / other for own, other in zip(ours.values(), results[fastest].values(), strict=True)]
        notes = [fastest] * (len(target.rivals) > 1) + notes
    else:
        measured, by_round = ours.median("gil_microseconds"), ours.values("gil_microseconds")
    figures = measured, tuple(by_round), "; ".join(notes)
    if left_out or target.bound is None:
        return Verdict(*heading, "not judged" if left_out else "reported", *figures)
    met = measured >= target.bound if rivals else measured <= target.bound
    return Verdict(*heading, "met" if met else "MISSED", *figures)
