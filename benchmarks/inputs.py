"""The benchmarks' inputs: generated ones, made on first use, and the public sets."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from prefspark.demo.catalogue import Catalogue

WORK = Path(os.environ.get("PREFSPARK_WORK", Path(__file__).parent / "work"))
GENERATED = {
    "10m": Catalogue(users=72_000, items=11_000, ratings_per_user=140, tastes=24, seed=11),
    "100m": Catalogue(users=720_000, items=11_000, ratings_per_user=140, tastes=24, seed=2),
    "wide": Catalogue(users=250_000, items=40_000, ratings_per_user=40, tastes=100, seed=3),
}
TOPICS = {"lists": 100_000, "few-lists": 100}
COLUMNS = ["user_id", "item_id", "rating", "timestamp"]
TEXT = {
    "ml-latest-small": ("ratings.csv", {"header": 0}),
    "movietweetings-100k": ("ratings.dat", {"sep": "::", "engine": "python"}),
    "book-crossing": (
        "BX-Book-Ratings.csv.gz",
        {"header": 0, "sep": ";", "dtype": {"item_id": str}},
    ),
}


def path(name: str) -> Path:
    """The input as Parquet, so that every program reads the same thing."""
    made = WORK / name
    if name in GENERATED:
        if not (made / "items.parquet").exists():
            GENERATED[name].write(made)
        return made / "ratings"
    made = made.with_suffix(".parquet")
    if name in TOPICS:
        if not made.exists():
            _expert_lists(TOPICS[name]).to_parquet(made, row_group_size=500_000)
        return made
    public = Path(os.environ["PREFSPARK_DATA"]) / name
    if name not in TEXT:
        return public / "ratings.parquet"
    if not made.exists():
        file, options = TEXT[name]
        columns = COLUMNS[:3] if name == "book-crossing" else COLUMNS
        pd.read_csv(public / file, names=columns, **options).to_parquet(made)
    return made


def _expert_lists(topics, experts=10, length=10, shortlist=40) -> pd.DataFrame:
    random = np.random.default_rng(0)
    topic, expert, position = np.indices((topics, experts, length)).reshape(3, -1)
    picks = random.random((topics * experts, shortlist), "f").argsort(axis=1)[:, :length]
    items = random.integers(1000, size=topics)[topic] * shortlist + picks.ravel()
    columns = {"topic": topic, "expert": expert, "expert_rank": expert + 1, "item_id": items}
    return pd.DataFrame(columns | {"position": position + 1}).sample(frac=1, random_state=0)
