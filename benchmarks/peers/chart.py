"""The README's chart. It has no background, and colours that read on both white and near-black."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.peers.plan import CONTENDERS, LIMIT, PEERS, WORKLOADS
from benchmarks.peers.results import Result, Results

_PANELS = ("png256", "png512", "png1024")
_INK, _OURS, _PEER = "#747d88", "#2f81f7", "#939ca7"
_STYLE = {"font.size": 11, "text.color": _INK, "ytick.labelcolor": _INK, "svg.hashsalt": "torch_i1"}


def can_draw(results: Results) -> bool:
    """Whether every contender was timed on each workload that the chart shows."""
    return all(
        (result := results.workloads.get(workload, {}).get(name)) and not result.error
        for workload in _PANELS
        for name in WORKLOADS[workload].contenders
    )


def draw_chart(results: Results, path: Path) -> None:
    first = results.workloads[_PANELS[0]]
    rows = [LIMIT, "i1loader", "plain", *sorted(PEERS, key=lambda name: -first[name].median())]
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(10, 3.4), layout="constrained")
        panels = figure.subplots(1, len(_PANELS), sharey=True)
        for axes, workload in zip(panels, _PANELS, strict=True):
            axes.set_title(WORKLOADS[workload].title, loc="left", weight="bold", size=12)
            _draw_panel(axes, rows, results.workloads[workload])
        panels[0].set_yticks(range(len(rows)), [CONTENDERS[name].label for name in rows])
        panels[0].invert_yaxis()
        for label, name in zip(panels[0].get_yticklabels(), rows, strict=True):
            if name in ("i1loader", "plain"):
                label.set(color=_OURS, weight="bold")
        about = results.about
        figure.supxlabel(
            f"Images/s in shuffled float32 batches of 64, on {len(about['cores'])} cores ({about['processor']}). "
            f"Medians of {about['rounds']} rounds.",
            size=10,
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, transparent=True, dpi=150, metadata={"Date": None, "Creator": None})


def _draw_panel(axes: Axes, rows: list[str], results: dict[str, Result]) -> None:
    longest = max(result.median() for result in results.values())
    for row, name in enumerate(rows):
        if name not in results:
            axes.text(0, row, "not timed", va="center", size=9, style="italic")
            continue
        colour, rate = _PEER if name in (*PEERS, LIMIT) else _OURS, results[name].median()
        axes.barh(row, rate, 0.66, color=colour, edgecolor=colour, fill=name != LIMIT, clip_on=False)
        ours = colour == _OURS
        style = {"color": _OURS, "weight": "bold"} if ours else {}
        axes.text(rate + 0.025 * longest, row, f"{rate:,.0f}", style, va="center")
    axes.set(xlim=(0, 1.35 * longest), xticks=[])
    axes.tick_params(length=0, pad=8)
    axes.spines[:].set_visible(False)
