"""The demo's input files and its settings."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from prefspark.demo.catalogue import Catalogue

BOOKS = files("prefspark.demo") / "data-structure-books.csv"
BOOK_TOPIC, PICKS_TOPIC = "Data Structure", "Editors' picks"
EDITORS, PICKS_EACH, SHORTLIST = 5, 8, 20
CATALOGUE = Catalogue()
KNOWN_USER, NEW_USER = 7, CATALOGUE.users


def write_sample(folder: Path) -> dict[str, Any]:
    """Write ratings, titles, experts' lists and wanted users. Returns the settings to read them."""
    CATALOGUE.write(folder)
    with BOOKS.open() as file:
        lists = pd.concat([pd.read_csv(file), _editors_picks(folder)])
    lists.to_csv(folder / "lists.csv", index=False)
    pd.DataFrame({"user_id": range(NEW_USER + 1)}).to_parquet(folder / "users.parquet")
    return {
        "ratings": {"path": str(folder / "ratings")},
        "items": {"path": str(folder / "items.parquet")},
        "experts": {"path": str(folder / "lists.csv")},
        "recommend": {
            "users": str(folder / "users.parquet"),
            "fallback_topic": PICKS_TOPIC,
            "reasons": 2,
        },
        "evaluate": {"models": ["item_popularity", "pref_item_knn", "pref_als", "pref_ease"]},
    }


def _editors_picks(folder: Path) -> pd.DataFrame:
    """Made-up lists, each drawn from the best-rated films."""
    means = pd.read_parquet(folder / "ratings").groupby("item_id")["rating"].mean()
    best, random = means.nlargest(SHORTLIST).index.to_numpy(), np.random.default_rng(0)
    rows = [
        (PICKS_TOPIC, f"editor {rank}", rank, item, position)
        for rank in range(1, EDITORS + 1)
        for position, item in enumerate(random.permutation(best)[:PICKS_EACH], 1)
    ]
    return pd.DataFrame(rows, columns=["topic", "expert", "expert_rank", "item_id", "position"])
