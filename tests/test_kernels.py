import os
import shutil
import subprocess
import sys

import literal
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from prefspark.kernels import arrays, compiled, sgd
from prefspark.kernels.atop import add_atop
from prefspark.kernels.borda import rescore
from prefspark.kernels.compiled import pattern
from prefspark.kernels.cosine import as_candidates, nearest
from prefspark.kernels.eigenbasis import gram, to_eigenbasis
from prefspark.kernels.least_squares import Loss, solve
from prefspark.kernels.products import Product, times_dense
from prefspark.kernels.tiles import column_numbers, dense_tile
from prefspark.kernels.top_k import TopK
from prefspark.models.scorers import FactorProduct, ItemFactors

seeds = st.integers(0, 2**32 - 1)


def sparse(random, shape, density):
    values = random.integers(1, 4, shape) * (random.random(shape) < density)
    return csr_array(values.astype("f"))


def found(best):
    return [[int(item) for item in row if item >= 0] for row in best.finish()[0]]


@given(seeds, st.integers(1, 900), st.integers(1, 90))
def test_top_k_equals_a_stable_sort_whatever_the_order_of_tiles(seed, width, k):
    random, rows = np.random.default_rng(seed), np.arange(5)
    scores = random.integers(-3, 4, (5, width)).astype("f")
    seen, allowed = sparse(random, scores.shape, 0.2), random.random(width) < 0.8
    best = TopK(k, seen, allowed)
    for columns in np.array_split(random.permutation(width).astype(np.uint32), 3):
        best.offer(dense_tile(rows, scores[:, columns], columns))
    assert found(best) == literal.top(scores, (seen.toarray() > 0) | ~allowed, k)


@given(seeds, st.sampled_from([0.005, 0.05, 0.5]))
def test_sparse_and_dense_tiles_rank_and_count_like_the_dense_product(seed, density):
    random = np.random.default_rng(seed)
    left, right = sparse(random, (8, 20), 0.3), sparse(random, (20, 200), density)
    seen, allowed = sparse(random, (8, 200), 0.1), np.arange(200) >= 10
    candidates, scores = (seen.toarray() == 0) & allowed, (left @ right).toarray()
    relevant = csr_array(candidates & (candidates.cumsum(1) % 40 == 1))
    best, atop = TopK(7, seen, allowed), np.zeros(8)
    for tile in Product(left, right).tiles(np.arange(8)):
        best.offer(tile)
        add_atop(tile, relevant, seen, allowed, atop)
    assert found(best) == literal.top(scores, ~candidates, 7)
    for row in range(8):
        wanted = arrays.row_entries(relevant, row)[0]
        assert atop[row] == pytest.approx(literal.atop(scores[row], candidates[row], wanted))


@given(seeds, st.integers(1, 12), st.sampled_from([0.0, 4.0]), st.integers(1, 3))
def test_passing_over_common_candidates_never_changes_the_neighbours(seed, k, shrinkage, ranges):
    """A few heavy users and many items with one rater, so that most cosines tie."""
    random = np.random.default_rng(seed)
    seen = random.random((40, 300)) < np.outer(random.pareto(1, 40), random.pareto(2, 300)) / 150
    seen[random.integers(0, 40, 300), np.arange(300)] = True
    candidates = [as_candidates(csr_array(each)) for each in np.array_split(seen, ranges, axis=1)]
    itself = np.eye(300, dtype=bool)
    best = TopK(k, csr_array(itself))
    nearest(csr_array(seen.T.astype("f")), candidates, best, shrinkage)
    cosines = literal.cosines(seen, shrinkage)
    assert found(best) == literal.top(cosines, itself, k)
    np.testing.assert_allclose(best.finish()[1][:, 0].clip(0), cosines.max(axis=1), rtol=1e-6)


def test_a_constant_score_has_an_atop_of_one_half():
    tile, atop = dense_tile(np.arange(1), np.ones((1, 9)), column_numbers(9)), np.zeros(1)
    add_atop(tile, csr_array(np.eye(1, 9)), csr_array((1, 9)), np.ones(9, bool), atop)
    assert atop[0] == 0.5


@given(seeds)
def test_skipping_short_items_never_changes_a_list(seed):
    random = np.random.default_rng(seed)
    users = random.integers(-4, 5, (6, 3)).astype("f")
    items = (random.integers(-4, 5, (3000, 3)) * random.zipf(2, (3000, 1)).clip(0, 999)).astype("f")
    seen = sparse(random, (6, 3000), 0.1)
    best = TopK(10, seen)
    for tile in FactorProduct(users, ItemFactors(items)).tiles(np.arange(6), best.floor):
        best.offer(tile)
    assert found(best) == literal.top(users @ items.T, seen.toarray() > 0, 10)


@given(seeds, st.floats(0, 3), st.floats(0, 3))
def test_borda_scores_equal_the_formula_with_zeros_and_negatives(seed, alpha, beta):
    random = np.random.default_rng(seed)
    shape = sparse(random, (6, 12), 0.6)
    ratings = arrays.with_values(shape, random.integers(-2, 3, shape.nnz).astype("f"))
    seen = shape.toarray() > 0
    expected = literal.preferences(np.where(seen, ratings.toarray(), np.nan), alpha, beta)
    np.testing.assert_allclose(rescore(ratings, alpha, beta), expected[seen], atol=1e-6)


@given(seeds, st.sampled_from([None, 1.5]), st.sampled_from([8, 64]))
def test_the_user_solve_is_exact(seed, power, rank):
    random = np.random.default_rng(seed)
    signals, items = sparse(random, (5, 200), 0.1), random.normal(size=(200, rank)).astype("f")
    users = solve(signals, to_eigenbasis([items], len(items), gram(items)), Loss(8.0, power), 0.5)
    for row, user in zip(signals.toarray(), users, strict=True):
        confidences, targets = (1 + 8 * (row > 0), row**power) if power else (1 + 8 * row, row > 0)
        weighted = items.T * confidences
        expected = np.linalg.solve(weighted @ items + 0.5 * np.eye(rank), weighted @ targets)
        np.testing.assert_allclose(user, expected, atol=2e-5)


def test_sparse_times_dense_across_panels():
    random = np.random.default_rng(0)
    left, right = sparse(random, (9, 30), 0.4), random.normal(size=(30, 1100)).astype("f")
    np.testing.assert_allclose(times_dense(left, right, np.arange(9)), left @ right, atol=1e-4)


@given(seeds)
def test_pairwise_draws_cover_exactly_the_seen_and_the_unseen_items(seed):
    seen = np.random.default_rng(seed).random((8, 20)) < np.linspace(0, 1, 8)[:, None]
    (draws,) = sgd.triples(*pattern(csr_array(seen)), width=20, draws=10_000, seed=seed)
    has_both = (seen.any(axis=1) & ~seen.all(axis=1))[:, None]
    for column, wanted in ((1, seen), (2, ~seen)):
        drawn = np.zeros_like(seen)
        drawn[draws[:, 0], draws[:, column]] = True
        np.testing.assert_array_equal(drawn, wanted & has_both)


def test_a_cached_kernel_runs_the_new_code_of_one_that_it_calls(tmp_path):
    kernels = tmp_path / "kernels"
    kernels.mkdir()
    shutil.copy(compiled.__file__, kernels)
    start = "from kernels.compiled import kernel\n"
    caller = "from kernels.inner import inner\n@kernel()\ndef outer(): return inner()\n"
    (kernels / "outer.py").write_text(start + caller)
    program = "from kernels.outer import outer; print(outer(), len(outer.stats.cache_hits))"

    def run(value):
        (kernels / "inner.py").write_text(f"{start}@kernel()\ndef inner(): return {value}\n")
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).split()

    assert [run(1), run(22), run(22)] == [[b"1", b"0"], [b"22", b"0"], [b"22", b"1"]]


def test_als_rounds_alike_when_it_is_compiled_and_when_it_is_cached(tmp_path):
    program = (
        "import samples, zlib; ratings = samples.in_blocks(samples.planted(600, 300, 40));"
        "print(zlib.crc32(samples.all_scores(samples.model('pref_als'), ratings)))"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command, tests = [sys.executable, "-c", program], os.path.dirname(__file__)
    fresh, cached = (subprocess.check_output(command, cwd=tests, env=env) for _ in range(2))
    assert fresh == cached


def test_large_arrays_are_stacked_on_disk(monkeypatch):
    monkeypatch.setattr(arrays, "LARGEST_IN_MEMORY", 10)
    stacked = arrays.stack([np.ones((3, 2)), np.zeros((1, 2))])
    assert isinstance(stacked.base, np.memmap)
    assert stacked.sum(axis=1).tolist() == [2, 2, 2, 0]


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1), seeds)
def test_top_k_returns_any_float_exactly(values, seed):
    scores = np.random.default_rng(seed).choice(np.array(values, "f"), (1, 500))
    best = TopK(20, csr_array(scores.shape))
    best.offer(dense_tile(np.arange(1), scores, column_numbers(500)))
    expected = sorted(scores[scores != 0], reverse=True)[:20]
    assert best.finish()[1][0].tolist() == expected + [-np.inf] * (20 - len(expected))
