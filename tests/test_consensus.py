import re

import literal
import numpy as np
import pandas as pd
import pytest
import samples

import prefspark
from prefspark import InputError
from prefspark.demo.sample import BOOKS
from prefspark.experts.lists import check_spellings, entries

COLUMNS = ["topic", "expert", "expert_rank", "item_id", "position"]
# Sohail et al.'s example: each book's score in the experts' order, and in the order of scores.
BOOK_SCORES = {
    9: (0.214286, 0.464286), 1: (0.383929, 0.450893), 3: (0.287946, 0.408482),
    10: (0.1875, 0.40625), 8: (0.234375, 0.395089), 4: (0.178571, 0.25), 12: (0.107143, 0.25),
    15: (0.035714, 0.25), 2: (0.214286, 0.25), 5: (0.167411, 0.234375), 14: (0.066964, 0.234375),
    16: (0.033482, 0.234375), 6: (0.15625, 0.21875), 13: (0.09375, 0.21875),
    7: (0.145089, 0.203125), 11: (0.116071, 0.203125),
}  # fmt: skip
QUANTIFIERS = {
    "most": (0.3, 0.8),
    "at_least_half": (0, 0.5),
    "as_many_as_possible": (0.5, 1),
    "pas": (0, 1),
}
METHODS = [
    (method, order)
    for method in ("most_preferred_first", *QUANTIFIERS)
    for order in ("expert", "score")
]


@pytest.fixture
def agree(spark):
    def run(table, **settings):
        result = prefspark.consensus(spark.createDataFrame(table), {"consensus": settings})
        return result.toPandas().sort_values(["topic", "rank"], ignore_index=True)

    return run


def random_lists(seed, topics=30, complete=False):
    """Partial lists with ties and gaps, from 1 to 6 experts a topic; or complete strict ones."""
    random, rows = np.random.default_rng(seed), []
    for topic in range(topics):
        for expert in range(random.integers(1, 7)):
            items = random.permutation(8)[: 8 if complete else random.integers(1, 9)]
            positions = range(8) if complete else random.integers(1, 12, len(items))
            rows += [
                (topic, expert, 10 * expert, *entry) for entry in zip(items, positions, strict=True)
            ]
    return samples.frame(rows, COLUMNS)


def weights(method, m):
    if method == "most_preferred_first":
        return np.arange(m, 0, -1) / (m * (m + 1) / 2)
    return np.diff(np.interp(np.arange(m + 1) / m, QUANTIFIERS[method], (0, 1)))


@pytest.mark.parametrize(("column", "order"), [(0, "expert"), (1, "score")])
def test_the_book_example(agree, column, order):
    result = agree(pd.read_csv(BOOKS), order=order).set_index("item_id")
    expected = {f"DS{book}": scores[column] for book, scores in BOOK_SCORES.items()}
    assert result["score"].to_dict() == pytest.approx(expected, abs=6e-7)
    assert result.loc["DS1", "experts"] == 2
    assert [each["expert"] for each in result.loc["DS1", "contributions"]] == ["U1", "U4"]


def test_ties_go_to_the_mean_positional_score_then_the_id(agree):
    result = agree(pd.read_csv(BOOKS), method="most")
    assert set(result["score"]) == {0}
    assert result["item_id"][:7].tolist() == ["DS9", "DS1", "DS10", "DS3", "DS8", "DS12", "DS15"]


@pytest.mark.parametrize(("method", "order"), METHODS)
def test_scores_equal_the_formula_and_weights_sum_to_one(agree, method, order):
    unanimous = samples.frame(
        ((100 + m, e, e, 0, 1) for m in range(1, 12) for e in range(m)), COLUMNS
    )
    table = pd.concat([random_lists(1), unanimous])
    result = agree(table, method=method, order=order)
    assert result.query("topic > 100")["score"].tolist() == [1] * 11
    for topic, rows in table.groupby("topic"):
        lists = [dict(own[["item_id", "position"]].values) for _, own in rows.groupby("expert")]
        got = result.query(f"topic == {topic}").set_index("item_id")["score"].to_dict()
        assert got == pytest.approx(literal.owa(lists, weights(method, len(lists)), order))
    parts = result["contributions"].map(lambda each: sum(part["contribution"] for part in each))
    np.testing.assert_allclose(parts, result["score"], atol=1e-11)


@pytest.mark.parametrize("method", ["most_preferred_first", "most"])
def test_raising_an_item_never_lowers_it_and_row_order_changes_nothing(agree, method):
    table = random_lists(2, topics=100)
    before = agree(table, method=method)
    pd.testing.assert_frame_equal(
        agree(table.sample(frac=1, random_state=0), method=method), before, check_exact=True
    )
    table.loc[(table["expert"] == 0) & (table["item_id"] == 3), "position"] -= 4
    old, new = (
        t.query("item_id == 3")["score"].to_numpy() for t in (before, agree(table, method=method))
    )
    assert (new >= old).all()
    assert (new > old).any()


def test_pas_ranks_complete_lists_as_a_borda_count(agree):
    table = random_lists(3, complete=True)
    counts = table.groupby(["topic", "item_id"], as_index=False)["position"].sum()
    expected = counts.sort_values(["topic", "position", "item_id"])["item_id"].tolist()
    assert agree(table, method="pas")["item_id"].tolist() == expected


def test_equal_ranks_share_weights_and_own_weights_work(agree):
    table = samples.frame(
        [("t", "a", 1, "x", 1), ("t", "b", 2, "y", 1), ("t", "c", 2, "z", 1)], COLUMNS
    )
    assert agree(table)["score"].tolist() == pytest.approx([3 / 6, 1.5 / 6, 1.5 / 6])
    assert agree(table.drop(columns="expert_rank"))["score"].tolist() == pytest.approx([1 / 3] * 3)
    assert agree(table, weights=[8, 2, 0])["score"].tolist() == pytest.approx([0.8, 0.1, 0.1])
    assert agree(table, quantifier=[0, 0.5])["score"].tolist() == pytest.approx([2 / 3] * 3)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("t", "Ann", 1, "x", 5), "expert Ann lists item x twice"),
        (("t", "Ann", 2, "y", 2), "expert Ann has two ranks, 1 and 2, in the list with x, y"),
        (("t", "Bob", 2, "y", None), '"t, Bob, y, .*" has no position'),
    ],
)
def test_faulty_lists_name_the_expert_and_the_item(agree, row, message):
    with pytest.raises(InputError, match=message):
        agree(samples.frame([("t", "Ann", 1, "x", 1), row], COLUMNS))


@pytest.mark.parametrize(
    ("row", "both"),
    [
        ("CAF\xc9.,Ann", ("CAF\xc9.", "caf\xe9")),
        ("cafe\u0301,Ann", ("cafe\u0301", "caf\xe9")),
        ("caf\xe9,ann", ("Ann", "ann")),
    ],
)
def test_a_name_that_is_typed_in_two_ways_stops_the_job(opened, row, both):
    text = f"topic,expert,item_id,position\ncaf\xe9,Ann,x,1\n{row},y,2\ntea,ANN,x,1\n"
    table = opened(text, "lists.csv", "experts")
    with pytest.raises(InputError, match=re.escape("has both {!a} and {!a}".format(*both))):
        check_spellings(table, entries(table, "expert"))


def test_the_metrics_against_judges(job):
    lists = [("t", "e", item, n) for n, item in enumerate("abcd")] + [("u", "e", "a", 1)]
    judged = [("t", "j", item, n) for n, item in enumerate("bza")] + [
        ("t", "k", "a", 1),
        ("u", "j", "a", 1),
    ]
    config = {
        "experts": samples.frame(lists, ["topic", "expert", "item_id", "position"]),
        "consensus.reference": samples.frame(judged, ["topic", "judge", "item_id", "position"]),
        "consensus.cutoff": 2,
        "consensus.compare": ["pas"],
    }
    table = job(config, "consensus")["consensus_metrics"].set_index(["method", "metric"])["value"]

    def mean(first, second, alone):
        """Topic t has two judges and topic u one. For t's first judge V = 2, 5, 1."""
        return ((first + second) / 2 + alone) / 2

    assert (
        table["pas"].to_dict()
        == table["most_preferred_first"].to_dict()
        == pytest.approx(
            {
                "precision": 0.5,
                "mean_precision": 0.5,
                "fpr": mean(0.5, 0.5, 0),
                "fnr": mean(0.5, 0, 0),
                "map": mean(0.25, 1, 1),
                "mrr": mean(0.5, 1, 1),
                "mae": mean(2, 0, 0),
                "rmse": mean((14 / 3) ** 0.5, 0, 0),
                "msrcc": mean(1 - 14 / (3 * 24), 1, 1),
            }
        )
    )


def test_the_book_file_as_a_spreadsheet_saves_it(job, tmp_path):
    text = BOOKS.read_text().replace("expert_rank", "Expert Rank").replace(",", ";") + ";;;;\n"
    text = f"Our books\n\n{text}Total;;88;;48\n"
    (tmp_path / "books.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    run = job({"experts": tmp_path / "books.csv"})
    assert run["consensus"].query("rank == 1")[["item_id", "score"]].values.tolist() == [
        ["DS1", pytest.approx(43 / 112)]
    ]


def test_preflib_ties_and_multiplicities(job, tmp_path):
    names = "".join(f"# ALTERNATIVE NAME {n}: {name}\n" for n, name in enumerate("abc", 1))
    (tmp_path / "poll.toi").write_text(f"# DATA TYPE: toi\n{names}3: 1,{{2,3}}\n1: 3\n")
    scores = job({"experts": tmp_path / "poll.toi"}, "consensus")["consensus"].set_index("item_id")[
        "score"
    ]
    assert scores.to_dict() == pytest.approx({"a": 3 / 4, "b": 1.5 / 4, "c": 2.5 / 4})


def test_every_preflib_file_gives_a_ranking(job, data):
    result = job({"experts.path": data / "preflib", "experts.format": "preflib"}, "consensus")[
        "consensus"
    ]
    assert result.groupby("topic").size().tolist() == [30, 12, 47, 535, 2361]
