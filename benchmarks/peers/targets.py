"""The targets, and whether a run met them."""

from dataclasses import dataclass
from statistics import median
from typing import Literal

from benchmarks.peers.plan import CONTENDERS, FEATURES, LIMIT, PEERS
from benchmarks.peers.results import Result, Results

_RATE, _GIL, _PEAK = "images_per_second", "gil_microseconds", "peak_bytes"


@dataclass(frozen=True)
class Target:
    title: str
    workload: str
    contender: str
    rivals: tuple[str, ...]
    """What is judged is the contender's figure over the best of theirs. Without any, it is the figure itself."""
    bound: float | None
    """The least for a rate, and the most for any other figure. None where it is only reported."""
    unit: Literal["times", "share", "microseconds", "megabytes"] = "times"
    figure: str = _RATE


@dataclass(frozen=True)
class Verdict:
    title: str
    unit: str
    bound: float | None
    is_most: bool
    outcome: Literal["met", "MISSED", "reported", "not judged"]
    measured: float | None = None
    """The median of the rounds. A ratio is taken within each, since the machine's speed drifts between them."""
    by_round: tuple[float, ...] = ()
    note: str = ""


TARGETS = (
    Target("256 px: I1Loader / fastest peer", "png256", "i1loader", PEERS, 3),
    Target("256 px: I1Loader / inflating alone", "png256", "i1loader", (LIMIT,), 0.6, "share"),
    Target("256 px: I1Loader / DataLoader over Pillow", "png256", "i1loader", ("pillow",), 4),
    Target("256 px: DataLoader(I1Dataset) / fastest peer", "png256", "plain", PEERS, 3),
    Target("512 px: I1Loader / fastest peer", "png512", "i1loader", PEERS, 3),
    Target("1024 px: I1Loader / fastest peer", "png1024", "i1loader", PEERS, 3),
    Target("512 to 256 px: I1Loader / DataLoader over Pillow", "resize", "i1loader", ("pillow",), 2.5),
    Target("256 px: I1Loader / version 0.1", "released", "i1loader", ("released",), 1.15),
    Target("256 px: on pack's PNGs / version 0.1 on Pillow's", "released", "packed", ("released",), 1.4),
    Target("256 px JPEG: I1Loader / fastest peer", "jpeg", "i1loader", PEERS, 1.15),
    Target("256 px JPEG: I1Loader / libjpeg-turbo alone", "jpeg-limit", "i1loader", ("libjpeg",), 0.85, "share"),
    Target("Large JPEG: I1Loader / fastest peer", "jpeg-large", "i1loader", PEERS, 1.15),
    Target("Large JPEG: I1Loader / libjpeg-turbo alone", "jpeg-large", "i1loader", ("libjpeg",), 0.85, "share"),
    Target("Peak memory at 256 px, 16 threads", "memory", "16-threads", (), 600, "megabytes", _PEAK),
    Target("Peak memory at 1024 px: I1Loader / DALI", "png1024", "i1loader", ("dali",), 1, "times", _PEAK),
    Target("Two threads on two cores / one on one core", "threads", "two-threads", ("one-thread",), 1.8),
    Target("Two threads on two cores / one on two cores", "threads", "two-threads", ("one-thread-two-cores",), None),
    Target("Time with the GIL held, per image", "gil", "py-spy", (), 20, "microseconds", _GIL),
    Target("Time with the GIL held, a core to spare", "gil", "py-spy-spare-core", (), None, "microseconds", _GIL),
    *(
        Target(
            f"Time with the GIL held: {CONTENDERS[name].label.lower()}", "features", name, (), 20, "microseconds", _GIL
        )
        for name in FEATURES
    ),
    Target("5 ms a read / warm", "storage", "slow-reads", ("i1loader",), 0.8, "share"),
    Target("One pass: cold page cache / warm", "storage", "cold-pass", ("warm-pass",), None, "share"),
)


def judge(results: Results) -> list[Verdict]:
    return [_judge(each, results.workloads[each.workload]) for each in TARGETS if each.workload in results.workloads]


def _judge(target: Target, results: dict[str, Result]) -> Verdict:
    heading = target.title, target.unit, target.bound, target.figure != _RATE
    needed = target.contender, *target.rivals
    if failed := [name for name in needed if name in results and results[name].error]:
        return Verdict(*heading, "MISSED", note=f"{', '.join(failed)} failed")
    left_out = [name for name in needed if name not in results]
    notes = [f"{', '.join(left_out)} not run"] if left_out else []
    rivals = [name for name in target.rivals if name in results]
    if target.contender in left_out or (target.rivals and not rivals):
        return Verdict(*heading, "not judged", note=notes[0])
    ours, figure = results[target.contender], target.figure
    if rivals:
        best = (max if figure == _RATE else min)(rivals, key=lambda name: results[name].median(figure))
        by_round = [own / other for own, other in zip(ours.values(figure), results[best].values(figure), strict=True)]
        notes = [best] * (len(target.rivals) > 1) + notes
    else:
        unit = 1e6 if target.unit == "megabytes" else 1
        by_round = [value / unit for value in ours.values(figure)]
    measured = median(by_round)
    figures = measured, tuple(by_round), "; ".join(notes)
    if left_out or target.bound is None:
        return Verdict(*heading, "not judged" if left_out else "reported", *figures)
    met = measured >= target.bound if figure == _RATE else measured <= target.bound
    return Verdict(*heading, "met" if met else "MISSED", *figures)
