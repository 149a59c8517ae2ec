"""The chart of the search benchmark's results."""

from statistics import geometric_mean

import matplotlib as mpl
from matplotlib.figure import Figure

_SPEEDUP_TICKS = [1, 2, 4, 8, 16, 32, 64, 128, 256]


def save_chart(results, path):
    """Save a strip plot of the speedup of each `CaseResult`, with one row for each group."""
    groups = list(dict.fromkeys(result.group for result in results))
    group_indices = [groups.index(result.group) for result in results]
    speedups = [result.speedup for result in results]

    figure = Figure(figsize=(7.5, 2.9), layout="constrained")
    ax = figure.subplots()
    ax.axvline(1, color="0.2", linewidth=1)
    ax.scatter(speedups, group_indices, s=55, color="#0072b2", alpha=0.6, linewidths=0, zorder=3)
    ax.set_xscale("log")
    ax.set_xticks(_SPEEDUP_TICKS, ["fastest\npeer", *(f"{tick}x" for tick in _SPEEDUP_TICKS[1:])])
    ax.set_yticks(range(len(groups)), groups)
    ax.set_xlim(0.8 * min(1, *speedups), 1.3 * max(speedups))
    ax.set_ylim(len(groups) - 0.4, -0.6)
    ax.set_title(
        f"Speed of construction plus query: {len(speedups)} cases, geometric mean {geometric_mean(speedups):.1f}x",
        loc="left",
        fontsize=11,
    )
    ax.minorticks_off()
    ax.tick_params(length=0)
    ax.grid(color="0.9")
    ax.spines[:].set_visible(False)
    # A fixed hash salt and no date make the SVG file reproducible.
    with mpl.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)
