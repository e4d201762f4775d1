"""`auto`: a short search on validation data, then the best blend, refitted on everything."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from prefspark.auto.blend import Blend
from prefspark.auto.weight_search import Cases, ascend, shortlists
from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.evaluation.measuring import is_relevant, lowest_relevant
from prefspark.evaluation.splits import validation
from prefspark.kernels.arrays import ones, select_entries
from prefspark.kernels.hashing import uniform
from prefspark.models.als import Als
from prefspark.models.base import Context, positive
from prefspark.models.ease import Ease
from prefspark.models.knn import ItemKnn, UserKnn
from prefspark.models.model import Loaded, Model
from prefspark.models.popularity import Popularity
from prefspark.models.ratings import Ratings, only_users
from prefspark.models.sgd import BiasedSvd

# A saved blend refers to these by name and is scored with these settings.
FAVOURITES_EASE = Ease(max_items=6000, target_power=2, user_damping=0.5, item_damping=0.3)
GRADED_ALS = Als(factors=64, iterations=10, alpha=6, target_power=1, regularization_scale=1.15)
MEMBERS = {
    "ease": Model(FAVOURITES_EASE, "preference"),
    "als": Model(Als(factors=64, alpha=8), "preference"),
    "graded_als": Model(GRADED_ALS, "preference"),
    "user_knn": Model(UserKnn(neighbours=80), "preference"),
    "item_knn": Model(ItemKnn(neighbours=80, shrinkage=10), "preference"),
    "popularity": Model(Popularity(), "binary"),
}
PREDICTOR = "predicted_rating"
SVD = BiasedSvd(factors=32, epochs=40, regularization=0.1)
WEIGHED = MEMBERS | {PREDICTOR: Model(SVD, "rating")}
FIRST_GUESS = np.array([0.5, 0.75, 1, 0, 0, 0, 0.2], np.float32)
HISTORY_BOUNDS = (3, 10, 40)  # Users on each side of these may get weights of their own.
# Standard errors that a change must gain. Among the many tried in a band, some gain two by chance.
CAUTION, CAUTION_IN_A_BAND = 1.0, 2.5
# Small data is validated on several folds, to reach about this many users.
ENOUGH_CASES, MOST_CASES, MOST_FOLDS, FEWEST_CASES = 4000, 12_000, 5, 100


@dataclass(frozen=True)
class Auto:
    """The one part holds `weights` for each band of history lengths, and the members' parts."""

    search_ratings: int = positive(3_000_000)  # Larger data is searched on a sample of its users.
    needs_spark: ClassVar[bool] = False
    leaves_notes: ClassVar[bool] = True

    def fit(self, ratings: Ratings, context: Context) -> Blocks:
        sample = partial(_sample, self.search_ratings / ratings.layout.ratings, context.seed)
        searched = Ratings(
            ratings.histories.map(sample).keep(), ratings.layout, ratings.borda_weights
        )
        can_predict = SVD.memory(ratings.layout) <= context.task_mb * 2**20
        (choice,) = searched.in_tasks(lambda _, few: _search(few, can_predict, context)).collect()
        used = [name for name, each in zip(WEIGHED, choice["weights"].T, strict=True) if each.any()]
        fitted = _fit_all(used, ratings, context)
        names = list(fitted)

        def bundle(_: int, *groups: list[Block]) -> Sent:
            numbered = ({f"{n:06}": part for n, part in enumerate(parts)} for parts in groups)
            members = dict(zip(names, numbered, strict=True))
            yield 0, choice | {"members": members, "note": {"text": _describe(choice)}}

        first, *others = (parts.gathered() for parts in fitted.values())
        return first.join(bundle, *others)

    def load(self, parts: list[Block]) -> Loaded:
        (part,) = parts
        members = {name: [each[n] for n in sorted(each)] for name, each in part["members"].items()}
        return _load_blend(members, part)


def _search(ratings: Ratings, can_predict: bool, context: Context) -> Block:
    """The tilt needs the predictor, which needs one task's memory and ratings that differ."""
    (everything,) = ratings.histories.collect()
    rated = everything["ratings"].data[~np.isnan(everything["ratings"].data)].astype(float)
    scale = np.array([rated.mean(), rated.std() or 1]) if len(rated) else np.array([1.0, 1.0])
    is_tilted = can_predict and len(rated) > 0 and rated.min() < rated.max()
    names, guess = list(WEIGHED if is_tilted else MEMBERS), FIRST_GUESS.copy()
    guess[-1] *= is_tilted
    choice = {"scale": scale, "weights": np.tile(guess, (len(HISTORY_BOUNDS) + 1, 1))}
    lowest = lowest_relevant(ratings)
    found: list[Cases] = []
    for fold in range(MOST_FOLDS):
        if sum(len(cases.history) for cases in found) < ENOUGH_CASES:
            training = validation(context.seed, fold).apply(ratings)
            found += _cases(training, names, lowest, choice, context)
    if sum(len(cases.history) for cases in found) < FEWEST_CASES:
        return choice | {"is_guess": True}
    cases = Cases(*map(np.concatenate, zip(*found, strict=True)))
    overall, bands = ascend(cases, guess, CAUTION), _bands(cases.history)
    for band in range(len(choice["weights"])):
        own = cases.where(bands == band)
        is_enough = FEWEST_CASES <= len(own.history) < len(cases.history)
        choice["weights"][band] = ascend(own, overall, CAUTION_IN_A_BAND) if is_enough else overall
    return choice


def _cases(
    training: Ratings, names: list[str], lowest: float, choice: Block, context: Context
) -> list[Cases]:
    (history,) = training.histories.collect()
    seen, test = history["ratings"], history["test"]
    relevant = ones(select_entries(test, is_relevant(test.data, lowest)))
    rows = np.flatnonzero((np.diff(relevant.indptr) > 0) & (np.diff(seen.indptr) > 0))
    if not len(rows):
        return []
    rows = np.sort(rows[np.argsort(uniform(context.seed, rows, 0))[:MOST_CASES]])
    fitted = _fit_all(names, training, context)
    members = {name: parts.collect() for name, parts in fitted.items()}
    blend = _load_blend(members, choice)(only_users(history, rows))
    return shortlists(blend, np.arange(len(rows)), seen[rows], relevant[rows])


def _fit_all(names: list[str], ratings: Ratings, context: Context) -> dict[str, Blocks]:
    return {name: WEIGHED[name].fit(ratings, context).keep() for name in names}


def _load_blend(members: dict[str, list[Block]], choice: Block) -> Callable[[Block], Blend]:
    loaded = {name: WEIGHED[name].load(parts) for name, parts in members.items()}

    def blend(history: Block) -> Blend:
        scorers = {name: member(history) for name, member in loaded.items()}
        return Blend(
            {place: scorers[name] for place, name in enumerate(MEMBERS) if name in scorers},
            choice["weights"][_bands(np.diff(history["ratings"].indptr))],
            scorers.get(PREDICTOR),
            tuple(choice["scale"]),
            history["ratings"].shape[1],
        )

    return blend


def _bands(history_lengths: np.ndarray) -> np.ndarray:
    return np.searchsorted(HISTORY_BOUNDS, history_lengths, side="right")


def _sample(share: float, seed: int, history: Block) -> Block:
    counts = np.diff(history["ratings"].indptr)
    is_drawn = uniform(seed, history["first"] + np.arange(len(counts)), 2**32 - 2) < share
    return only_users(history, np.flatnonzero(is_drawn & (counts > 0)))


def _describe(choice: Block) -> str:
    weights, starts, sentences = choice["weights"], (1, *HISTORY_BOUNDS), []
    for band, own in enumerate(weights):
        if band == 0 or (own != weights[band - 1]).any():
            terms = [
                f"{name} {weight:g}" for name, weight in zip(WEIGHED, own, strict=True) if weight
            ]
            sentences.append(f"from {starts[band]} ratings: {', '.join(terms)}")
    how = "had too few users to search, and took" if choice.get("is_guess") else "chose"
    return f"auto {how} these weights for users with a history {'; '.join(sentences)}."
