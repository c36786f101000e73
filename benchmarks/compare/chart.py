"""The workloads and the size sweep, side by side."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter

from benchmarks.compare.contestants import FLOOR, OURS, OURS_ALONE, REFERENCE, TOKENIZERS_1
from benchmarks.compare.race import results
from benchmarks.compare.report import Table

# Okabe and Ito's colours, which stay apart for the colour-blind.
STYLES: dict[str, dict[str, Any]] = {
    OURS: {"color": "#D55E00", "marker": "o", "markersize": 9, "linewidth": 2.4, "zorder": 4},
    OURS_ALONE: {"color": "#D55E00", "marker": "o", "markerfacecolor": "white", "zorder": 5},
    FLOOR: {"color": "#000000", "marker": "|", "markersize": 13, "linestyle": ":", "zorder": 6},
    "transformers": {"color": "#888888", "marker": "v"},
    REFERENCE: {"color": "#56B4E9", "marker": "s"},
    TOKENIZERS_1: {"color": "#0072B2", "marker": "s"},
    "tokie": {"color": "#CC79A7", "marker": "D"},
    "gigatoken": {"color": "#F0E442", "marker": "*"},
    "kitoken": {"color": "#BBBBBB", "marker": "<"},
    "SeqPro": {"color": "#E69F00", "marker": "^"},
    "NumPy table": {"color": "#009E73", "marker": "P"},
    "bytes.translate": {"color": "#555555", "marker": "x"},
}
LABELS = {FLOOR: "floor: only filling the outputs, 1 thread"}
RATE = "Millions of characters a second"


def draw_chart(table: Table, sweep: Table, caption: str, path: Path) -> None:
    figure = Figure(figsize=(11.5, 5.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(5, 4))
    for name, style in STYLES.items():
        style = {"linewidth": 1.2} | style
        rows = {row: found[name] for row, found in enumerate(map(results, table.values())) if name in found}
        if rows:
            rates = [result.rate for result in rows.values()]
            left.plot(rates, list(rows), label=LABELS.get(name, name), **style | {"linestyle": "none"})
        line = [found[name] for found in map(results, sweep.values()) if name in found]
        right.plot([result.probe.size for result in line], [result.rate for result in line], **style)
    left.set(xscale="log", xlabel=RATE, yticks=range(len(table)), yticklabels=list(table))
    left.set_title("Python strings to int64 ids and mask", loc="left")
    left.invert_yaxis()
    right.set(xscale="log", yscale="log", xlabel="Bases in a call", ylabel=RATE)
    right.set_title("DNA, by the size of the call", loc="left")
    right.xaxis.set_major_formatter(EngFormatter())
    for axis in (left.xaxis, right.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    for axes in (left, right):
        axes.grid(color="#E6E6E6")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.supxlabel(caption, fontsize=8.5, color="#555555")
    with rc_context({"svg.hashsalt": "gputok"}):
        figure.savefig(path, dpi=130, facecolor="white", metadata={"Date": None})
