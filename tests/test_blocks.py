"""Blocks on their way between tasks: as rows, or as files on one machine."""

import gc
import itertools
import pickle
import weakref

import literal
import numpy as np
import pandas as pd
import pytest
import samples
from scipy.sparse import csr_array

import prefspark
from prefspark.blocks import matrix, rows
from prefspark.blocks.shelf import Shelf, Shelved
from prefspark.spark.workspace import Workspace


def through_rows(sent, _):
    batches = [b.append_column("input", [0] * len(b)) for b in rows.encode(0, sent)]
    received = rows.decode(batch.take(np.arange(len(batch))[::-1]) for batch in batches)
    return [block for key in sorted(received) for block in received[key]]


def shelve(sent, shelf):
    (locations,) = shelf.put(0, sent)
    return Shelved.of(shelf, 4, (tuple(row.values()) for row in locations.to_pylist()))


def through_a_shelf(sent, folder):
    return shelve(sent, Shelf(folder, "a")).everywhere(1).numbered(0)


@pytest.mark.parametrize(
    ("held", "carry"), [(0, through_rows), (2**30, through_rows), (0, through_a_shelf)]
)
def test_blocks_arrive_as_they_were_sent(held, carry, monkeypatch, tmp_path):
    monkeypatch.setattr(rows, "HELD_BYTES", held)
    large = np.arange(900_000, dtype="f").reshape(3, -1).T
    zeros = csr_array((np.zeros(2, "f"), ([0, 1], [2, 0])), shape=(3, 4))
    block = {"large": large, "inner": {"zeros": zeros, "text": "müller"}, "empty": np.zeros((0, 5))}
    (back,) = carry([(3, block)], tmp_path)
    np.testing.assert_array_equal(back["large"], large)
    assert back["large"].ctypes.data % 64 == 0
    assert (back["inner"]["text"], back["empty"].shape) == ("müller", (0, 5))
    assert back["inner"]["zeros"].indices.tolist() == [2, 0]
    assert back["inner"]["zeros"].shape == (3, 4)


def test_an_array_is_shelved_once_and_a_change_stays_with_its_receiver(tmp_path):
    shared = np.ones(100_000)
    sent = ((to, {"shared": shared, "own": np.full(100_000, to)}) for to in range(3))
    blocks = through_a_shelf(sent, tmp_path)
    (file,) = tmp_path.iterdir()
    assert file.stat().st_size // shared.nbytes == 1 + 3
    blocks[0]["shared"][:] = 7
    assert [block["shared"][0] for block in blocks] == [7, 1, 1]
    assert [block["own"][0] for block in blocks] == [0, 1, 2]


def test_a_part_comes_from_the_shelved_blocks_that_have_it(tmp_path):
    sent = [(0, {"a": {"b": {"x": 0}}}), (1, {"ab": 1}), (2, {"a": {"b": {"x": 2}, "c": 3}})]
    parts = shelve(sent, Shelf(tmp_path, "a")).part("a").part("b")
    assert (parts.collect(), parts.narrowed(2).collect()) == ([{"x": 0}, {"x": 2}], [{"x": 0}])


@pytest.mark.parametrize("is_shelved", [False, True])
def test_sending_keeps_no_hold_on_a_block(is_shelved, tmp_path):
    """A worker sends gigabytes over its life."""
    sent, alive = [], []

    def blocks():
        for number in range(5):
            array = np.ones(100_000)
            sent.append(weakref.ref(array))
            alive.append(sum(each() is not None for each in sent))
            yield number, {"array": array}

    for _ in (Shelf(tmp_path, "a").put if is_shelved else rows.encode)(0, blocks()):
        pass
    assert alive == [1, 2, 2, 2, 2]


@pytest.mark.parametrize("ratings_per_range", [1, 300, 10**6])
def test_neighbours_do_not_depend_on_the_ranges_searched(ratings_per_range, monkeypatch):
    monkeypatch.setattr(matrix, "RATINGS_PER_RANGE", ratings_per_range)
    table = samples.planted()
    blocks = samples.in_blocks(table, 6).item_neighbours(4, 0.0).collect()
    found = np.concatenate([block["matrix"].indices for block in blocks]).reshape(-1, 4)
    cosines = literal.cosines(samples.matrix(table).toarray() > 0)
    assert found.tolist() == literal.top(cosines, np.eye(len(cosines), dtype=bool), 4)


@pytest.fixture
def in_use(monkeypatch):
    """How many shelves had files whenever a new one was made."""
    counts, folders, new = [], set(), Shelf.new

    def count_first(folder):
        folders.add(folder)
        counts.append(len({file.name.split("-")[0] for file in folder.iterdir()}))
        return new(folder)

    monkeypatch.setattr(Shelf, "new", count_first)
    yield counts
    gc.collect()
    assert not any(any(folder.glob("*")) for folder in folders)


def test_a_repeated_task_leaves_alone_the_file_that_is_being_read(tmp_path):
    shelf = Shelf(tmp_path, "a")
    (first,) = shelve([(0, {"a": np.zeros(100_000)})], shelf).numbered(0)
    (second,) = shelve([(0, {"a": np.ones(100_000)})], shelf).numbered(0)
    assert (first["a"].max(), second["a"].min()) == (0, 1)


def test_a_shelf_lasts_as_long_as_the_driver_holds_it(tmp_path):
    blocks, other = (shelve([(0, {"a": 1})], Shelf.new(tmp_path)) for _ in range(2))
    in_a_task = pickle.loads(pickle.dumps(blocks))
    del in_a_task
    assert blocks.collect() == [{"a": 1}]
    del blocks
    assert [file.name.split("-")[0] for file in tmp_path.iterdir()] == [other.shelf.label]


@pytest.mark.parametrize(
    ("model", "block_mb", "shelves"),
    [("pref_als", 1, 0), ("pref_item_knn", 1, 3), ("pref_ease", 320, 0)],
)
def test_the_shuffle_gives_what_the_shelves_give(job, model, block_mb, shelves, monkeypatch):
    """After some `shelves` the shuffle takes over, as it does when a cluster grows."""
    config = {"ratings.path": samples.planted(1500, 400, 40), "block_mb": block_mb}
    config |= {"recommend.model": model, "recommend.similar": 5, "models.pref_als.iterations": 2}
    config |= {"evaluate.models": "item_popularity", "evaluate.folds": 2}
    shelved, asked, open_shelves = job(config), itertools.count(), Workspace.open_shelves
    monkeypatch.setattr(
        Workspace, "open_shelves", lambda own: open_shelves(own) if next(asked) < shelves else None
    )
    shuffled = job(config)
    for table, keys in (
        ("recommendations", ["user_id", "rank"]),
        ("similar_items", ["item_id", "rank"]),
        ("user_metrics", ["candidates", "fold", "user_id", "cutoff"]),
    ):
        got = (run[table].sort_values(keys, ignore_index=True) for run in (shelved, shuffled))
        pd.testing.assert_frame_equal(*got, check_exact=True)


def test_each_fold_frees_its_files(spark, in_use):
    table = spark.createDataFrame(samples.planted(4000, 400, 40))
    settings = {"models": "pref_item_knn", "folds": 3, "candidates": "all"}
    result = prefspark.evaluate(table, {"block_mb": 3, "evaluate": settings})
    each_fold = np.array_split(in_use, 3)
    assert 0 < max(each_fold[-1]) <= max(each_fold[0]) + 2, "only earlier folds' results may stay"
    assert result.user_metrics.select("fold").distinct().count() == 3


def test_a_model_holds_its_own_files_and_no_others(spark, in_use):
    table, iterations = samples.planted(4000, 4000, 20), 8
    config = {"block_mb": 2, "models.pref_als.iterations": iterations, "recommend.similar": 20}
    model = prefspark.train(prefspark.prepare(spark.createDataFrame(table)).preferences, config)
    assert 0 < max(in_use) <= 6, "the files of spent half-steps must go"
    assert model.similar_items.where("rank = 1").count() == table["item_id"].nunique()
    got = prefspark.recommend(model).toPandas()
    got["item_id"] = np.searchsorted(np.unique(table["item_id"]), got["item_id"])
    expected = samples.lists(
        samples.model("pref_als", iterations=iterations), samples.in_blocks(table)
    )
    samples.assert_same_lists(got, expected.set_axis(got.columns[:4], axis=1), tolerance=1e-2)
