"""`show`: choosing what to print of a stored run."""

from collections import defaultdict

from prefspark.cli import printing
from prefspark.errors import InputError
from prefspark.runs.stored import StoredRun, id_text

TABLES = ("recommendations", "similar_items", "metrics", "consensus", "consensus_metrics", "trials")
SHOWN_RANKS = 25


def show(
    run: StoredRun,
    user: str | None = None,
    table: str | None = None,
    topic: str | None = None,
    item: str | None = None,
) -> None:
    present = [name for name in TABLES if name in run.record["rows"]]
    asked = {"recommendations": user, "similar_items": item, "consensus": topic}
    table = table or next((name for name, value in asked.items() if value), None)
    table = table or next(iter(present), "recommendations")
    if table not in present:
        raise InputError(f"Of run {run.record['run_id']}, show can print {present}, not {table}.")
    if table == "recommendations":
        _show_user(run, user)
    elif table == "similar_items":
        _show_item(run, item)
    elif table == "consensus":
        _show_consensus(run, topic)
    elif table == "metrics":
        printing.metrics(run.rows("metrics"), run.rows("comparisons"))
    else:
        getattr(printing, table)(run.rows(table))


def _show_user(run: StoredRun, user: str | None) -> None:
    user = user or _first_id(run, "recommendations", "user_id")
    listed = sorted(run.rows("recommendations", user_id=[user]), key=lambda row: row["rank"])
    if not listed:
        raise InputError(f"User {user} has no list in run {run.record['run_id']}.")
    rated = run.rows("preferences", user_id=[user])
    liked = sorted(rated, key=lambda row: (-row["preference"], row["item_id"]))[: len(listed)]
    reasons = sorted(run.rows("reasons", user_id=[user]), key=lambda row: row["contribution"])
    because = {
        r["item_id"]: r["because_item_id"] for r in reasons if r["because_item_id"] is not None
    }
    titles = run.titles([row["item_id"] for row in (*listed, *rated)])
    for row in listed:
        row |= {
            "item": titles[row["item_id"]],
            "because": titles.get(because.get(row["item_id"])),
        }
    printing.user_list(
        id_text(user), [(titles[row["item_id"]], row["rating"]) for row in liked], listed
    )


def _show_item(run: StoredRun, item: str | None) -> None:
    item = item or _first_id(run, "similar_items", "item_id")
    rows = sorted(run.rows("similar_items", item_id=[item]), key=lambda row: row["rank"])
    if not rows:
        raise InputError(f"Item {item} has no similar items in run {run.record['run_id']}.")
    titles = run.titles([rows[0]["item_id"], *(row["similar_item_id"] for row in rows)])
    similar = [(row["rank"], titles[row["similar_item_id"]], row["score"]) for row in rows]
    printing.similar_items(titles[rows[0]["item_id"]], similar)


def _first_id(run: StoredRun, table: str, column: str) -> str:
    return "".join(map(id_text, run.table(table).head(1, columns=[column])[column].to_pylist()))


def _show_consensus(run: StoredRun, topic: str | None) -> None:
    known = list(run.record["steps"]["consensus"]["report"]["topics"])
    rows = run.rows("consensus", topic=[topic] if topic else known, rank=range(SHOWN_RANKS + 1))
    if not rows:
        raise InputError(f"There is no topic {topic!r}. Some are: {known}.")
    titles, topics = run.titles([row["item_id"] for row in rows]), defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["topic"], row["rank"])):
        topics[row["topic"]].append(row | {"item": titles[row["item_id"]]})
    printing.consensus(topics)
