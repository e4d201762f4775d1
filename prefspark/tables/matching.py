"""The one check of how a table's ids match the ratings'. A join alone would fail in silence."""

from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from prefspark.errors import InputError
from prefspark.progress import log
from prefspark.tables import ids
from prefspark.tables.columns import Wanted

# An id without its case, spaces, leading zeros, thousands commas and zero decimals.
LOOSELY = r"regexp_replace(regexp_replace(lower(id), r'[\s\p{Z}\p{C},]', ''), '^0+|[.]0+$', '')"


class Strictness(NamedTuple):
    """A *near miss* is an id that differs from a known one only in the ways of LOOSELY."""

    near_misses: float  # The job stops if they are more than this share of the matches.
    needs_a_match_from: float = float("inf")  # It stops if none matches, of this many ids or more.


# One near miss in a rule is one item that is listed against it. Elsewhere a few do little harm,
# and a large catalogue has some that really are different ids.
RULE, ALLOW_LIST = Strictness(0), Strictness(0, 0)
SEGMENTS = Strictness(0, 10)  # So many values that no user has are not meant as segments.
USERS = Strictness(0.02)  # All of them may be new.
TITLES = TEST_USERS = OUTSIDE_LISTS = Strictness(0.02, 0)
TEST_ITEMS = Strictness(0.02, 10)  # A few items may all be new.
EXPERTS = Strictness(0.02)
NEW_RATINGS = Strictness(0.2, 10)  # Those that a saved model scores.


def check_match(
    table: Wanted,
    what: str,
    given: DataFrame,
    known: DataFrame,
    strictness: Strictness,
    known_label: str = "the ratings",
) -> None:
    """Log how many of the table's ids are known. `given` and `known` have one column each."""
    both = _texts(given, is_given=True).union(_texts(known, is_given=False))
    each_id = both.groupBy("id").agg(
        F.max("is_given").alias("given"), F.min("is_given").alias("new")
    )
    each_spelling = each_id.groupBy(F.expr(f"if(given = new, {LOOSELY}, NULL)")).agg(
        F.expr("count_if(given) AS given"),
        F.expr("count_if(given AND NOT new) AS matched"),
        F.expr("min(if(new, id, NULL)) AS theirs"),
        F.expr("min(if(given, NULL, id)) AS ours"),
    )
    is_near = "theirs IS NOT NULL AND ours IS NOT NULL"
    (found,) = each_spelling.selectExpr(
        "coalesce(sum(given), 0) AS given",
        "coalesce(sum(matched), 0) AS matched",
        f"count_if({is_near}) AS near",
        f"min(if({is_near}, struct(theirs, ours), NULL)) AS example",
        "min(theirs) AS theirs",
        "min(ours) AS ours",
    ).collect()
    said = f"{table.label}: {found.matched:,} of its {found.given:,} {what} are in {known_label}"
    if found.near and not table.source.exact_ids:
        said += (
            f", and {found.near:,} more only if zeros, case or spaces are set aside, such as "
            f"{found.example.theirs!r} for {found.example.ours!r}"
        )
        if found.near > strictness.near_misses * found.matched:
            raise InputError(
                f"{said}. Spell them alike, or if they are different ids, set "
                f"{table.key}.exact_ids = true."
            )
    if not found.matched and found.given >= strictness.needs_a_match_from:
        if not found.given:
            raise InputError(f"{table.label} is empty, so it matches nothing in {known_label}.")
        raise InputError(
            f"{table.label} matches nothing: its {what} are like {found.theirs!r}, and those in "
            f"{known_label} like {found.ours!r}."
        )
    log.info("%s", said)


def _texts(frame: DataFrame, is_given: bool) -> DataFrame:
    ((_, kind),) = frame.dtypes
    text = f"make_valid_utf8({ids.as_text('id', kind)}) AS id"
    return frame.toDF("id").where("id IS NOT NULL").selectExpr(text, f"{is_given} AS is_given")
