"""The evaluation's charts, as SVG images."""

import base64
import io
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from prefspark.report.comparison import Contest

MOST_LINES = 6
FEWEST_CASES = 10  # A mean over fewer users than this is mostly noise.
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "prefspark",
    "text.parse_math": False,  # A model's name is text, whatever dollar signs it has.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e8ec",
    "legend.frameon": False,
}


def draw(contest: Contest, by_history: list[dict[str, Any]]) -> dict[str, str]:
    """Each chart as a data URI."""
    with mpl.rc_context(STYLE):
        return {
            "intervals": _image(_intervals(contest)),
            "precision": _image(_against_n(contest, "precision")),
            "recall": _image(_against_n(contest, "recall")),
            "ndcg": _image(_against_n(contest, "ndcg")),
            "history": _image(_by_history(contest, by_history)),
        }


def _intervals(contest: Contest) -> Axes:
    axes = _axes(9, 0.8 + 0.32 * len(contest.standings))
    for place, each in enumerate(contest.standings):
        colour = f"C{place}" if place < MOST_LINES else "grey"
        axes.plot(
            np.array([each.low, each.high], float),
            [place, place],
            color=colour,
            linewidth=3,
            alpha=0.5,
        )
        axes.plot(each.values["ndcg"], place, "o", color=colour)
    axes.set_yticks(range(len(contest.standings)), [each.model for each in contest.standings])
    axes.set(
        xlabel=f"NDCG@{contest.cutoff}", xlim=(0, None), ylim=(len(contest.standings) - 0.5, -0.5)
    )
    return axes


def _against_n(contest: Contest, metric: str) -> Axes:
    axes = _axes(4.5, 3)
    for each in contest.standings[:MOST_LINES]:
        rows = [
            row for row in contest.rows if (row["model"], row["metric"]) == (each.model, metric)
        ]
        axes.plot(
            [row["cutoff"] for row in rows], [row["value"] for row in rows], "o-", markersize=4
        )
    axes.set_xticks(axes.lines[0].get_xdata())
    axes.set(xlabel="list length N", ylabel=metric.replace("ndcg", "NDCG"), ylim=(0, None))
    return axes


def _by_history(contest: Contest, by_history: list[dict[str, Any]]) -> Axes:
    axes, shown = _axes(4.5, 3), contest.standings[:MOST_LINES]
    enough = [row for row in by_history if row["cases"] >= FEWEST_CASES] or by_history
    for each in shown:
        rows = [row for row in enough if row["model"] == each.model]
        axes.plot([row["band"] for row in rows], [row["ndcg"] for row in rows], "o-", markersize=4)
    axes.set(
        xlabel="ratings in the user's history", ylabel=f"NDCG@{contest.cutoff}", ylim=(0, None)
    )
    axes.legend(axes.lines, [each.model for each in shown], fontsize=8)
    return axes


def _axes(width: float, height: float) -> Axes:
    return Figure((width, height), layout="constrained").subplots()


def _image(axes: Axes) -> str:
    content = io.BytesIO()
    axes.get_figure(root=True).savefig(content, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
