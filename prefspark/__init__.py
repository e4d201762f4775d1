"""Top-N recommendations on Apache Spark, from Borda preference scores."""

from typing import TYPE_CHECKING, Any

from prefspark.errors import InputError

if TYPE_CHECKING:
    from prefspark.api import *  # noqa: F403

__version__ = "0.1.0"
_API = (
    "prepare", "train", "recommend", "reasons", "similar_items", "consensus", "consensus_metrics",
    "evaluate", "tune", "run",
)  # fmt: skip
__all__ = ["InputError", "__version__", *_API]


def __getattr__(name: str) -> Any:
    """The API loads on first use, because executors import this package without its libraries."""
    if name not in _API:
        raise AttributeError(f"module 'prefspark' has no attribute {name!r}")
    from prefspark import api

    return getattr(api, name)
