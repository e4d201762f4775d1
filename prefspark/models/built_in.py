"""The names that a config can use. A new algorithm or model is one row here."""

from typing import Any

from prefspark.models.als import Als
from prefspark.models.base import Algorithm
from prefspark.models.ease import Ease
from prefspark.models.knn import ItemKnn, UserKnn
from prefspark.models.mllib import MllibAls
from prefspark.models.popularity import Popularity
from prefspark.models.pure_svd import PureSvd
from prefspark.models.sgd import BiasedSvd, BprFactors, BprSlim

ALGORITHMS: dict[str, type[Algorithm]] = {
    "popularity": Popularity,
    "item_knn": ItemKnn,
    "user_knn": UserKnn,
    "pure_svd": PureSvd,
    "svd": BiasedSvd,
    "als": Als,
    "mllib_als": MllibAls,
    "bpr_mf": BprFactors,
    "bpr_slim": BprSlim,
    "ease": Ease,
}


def _row(algorithm: str, signal: str, **settings: Any) -> dict[str, Any]:
    return {"algorithm": algorithm, "signal": signal, **settings}


MODELS: dict[str, dict[str, Any]] = {
    "pref_als": _row("als", "preference"),
    "pref_ease": _row("ease", "preference"),
    "pref_item_knn": _row("item_knn", "preference"),
    "pref_user_knn": _row("user_knn", "preference"),
    "pref_pure_svd": _row("pure_svd", "preference"),
    "item_popularity": _row("popularity", "binary"),
    "item_knn": _row("item_knn", "residual", normalize=True),
    "user_knn": _row("user_knn", "residual", normalize=True),
    "nonnormalized_item_knn": _row("item_knn", "residual"),
    "nonnormalized_user_knn": _row("user_knn", "residual"),
    "decoupled": _row("user_knn", "preference", normalize=True),
    "pure_svd": _row("pure_svd", "rating"),
    "svd": _row("svd", "rating"),
    "svdpp": _row("svd", "rating", implicit_items=True, rate=0.001),
    "wrmf": _row("als", "binary", alpha=4.0),
    "bpr_mf": _row("bpr_mf", "binary"),
    "bpr_slim": _row("bpr_slim", "binary"),
    "mllib_als": _row("mllib_als", "preference"),
}
