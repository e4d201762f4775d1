"""Results as tables in the terminal. Ids, titles and names are printed as plain text."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from prefspark.progress import printable
from prefspark.report.comparison import contests
from prefspark.runs.record import Record

WIDTH_IN_A_FILE = 140
WIDEST_UNWRAPPED = 25
SHOWN_TRIALS = 10
SHOWN_METRICS = {"precision": "P", "recall": "R", "map": "MAP", "atop": "ATOP", "coverage": "cover"}


def table(title: str, headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Columns that do not fit go to a further table, under the first column again."""
    console = Console(highlight=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = WIDTH_IN_A_FILE
    columns = [list(map(_text, column)) for column in zip(headers, *rows, strict=True)]
    widths = [min(max(map(len, column)), WIDEST_UNWRAPPED) + 2 for column in columns]
    pages = [[0]]
    for place in range(1, len(columns)):
        if pages[-1][1:] and sum(widths[each] for each in (*pages[-1], place)) > console.width + 2:
            pages.append([0])
        pages[-1].append(place)
    console.print("", Text(printable(title), style="bold"), sep="\n")
    for number, page in enumerate(pages):
        grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for place in page:
            is_short = widths[place] < WIDEST_UNWRAPPED + 2
            grid.add_column(columns[place][0], overflow="fold", no_wrap=is_short)
        for row in zip(*(columns[place][1:] for place in page), strict=True):
            grid.add_row(*row)
        console.print(*[""] * bool(number), grid, sep="\n")


def note(text: str) -> None:
    Console(highlight=False).print("", Text(text), sep="\n")


def metrics(rows: list[Record], comparisons: list[Record]) -> None:
    for contest in contests(rows, comparisons):
        table(
            f"Top {contest.cutoff}, {contest.title.lower()}; {contest.split}; "
            f"{contest.users:,} users",
            ["model", "NDCG", "95% interval", "against the best", *SHOWN_METRICS.values()],
            (
                [
                    each.model,
                    each.values["ndcg"],
                    None if each.low is None else f"{each.low:.3f} to {each.high:.3f}",
                    each.verdict,
                    *(each.values.get(name) for name in SHOWN_METRICS),
                ]
                for each in contest.standings
            ),
        )


def consensus(topics: dict[str, list[Record]]) -> None:
    for topic, entries in topics.items():
        rows = ([n, e["item"], f"{e['score']:.6f}", e["experts"]] for n, e in enumerate(entries, 1))
        table(f"Consensus: {topic}", ["rank", "item", "score", "experts"], rows)


def consensus_metrics(rows: list[Record]) -> None:
    methods: dict[str, Record] = defaultdict(dict)
    for row in rows:
        methods[row["method"]][row["metric"]] = row["value"]
    if methods:
        names = dict.fromkeys(row["metric"] for row in rows)
        by_metric = ([name, *(each[name] for each in methods.values())] for name in names)
        table("Agreement with the judges", ["metric", *methods], by_metric)


def trials(rows: list[Record]) -> None:
    headers = ["trial", "algorithm", "signal", "settings", "ndcg"]
    best = sorted(rows, key=lambda row: -row["ndcg"])[:SHOWN_TRIALS]
    table(
        "The best trials, on validation data", headers, ([row[h] for h in headers] for row in best)
    )


def user_list(user: Any, favourites: list[tuple[str, float]], listed: list[Record]) -> None:
    if favourites:
        rows = ((title, f"{rating:g}") for title, rating in favourites)
        table(f"User {user}'s favourites", ["item", "rating"], rows)
    columns = {"rank": "rank", "item": "item", "source": "source"}
    if any(row["because"] for row in listed):
        columns["because of"] = "because"
    lines = ([row[key] for key in columns.values()] for row in listed)
    table(f"User {user}'s list", list(columns), lines)


def similar_items(title: str, rows: list[tuple[int, str, float]]) -> None:
    table(f"Similar to {title}", ["rank", "item", "score"], rows)


def _text(value: Any) -> Text:
    return Text(
        "" if value is None else f"{value:.3f}" if isinstance(value, float) else printable(value)
    )
