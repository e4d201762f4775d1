"""A generated film catalogue and its ratings, for the demo and for benchmarks.

Uniformly random ratings would make every popular item everyone's neighbour, so users have
planted tastes, and both users' activity and items' popularity have long tails.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

GENRES = {
    "Space": ["Orbit", "Nebula", "Comet", "Starship", "Galaxy", "Moonbase"],
    "Western": ["Canyon", "Sheriff", "Saloon", "Prairie", "Outlaw", "Stagecoach"],
    "Romance": ["Promise", "Letter", "Wedding", "Waltz", "Kiss", "Serenade"],
    "Crime": ["Alibi", "Heist", "Witness", "Verdict", "Ransom", "Detective"],
    "Fantasy": ["Dragon", "Wizard", "Kingdom", "Spell", "Griffin", "Amulet"],
    "Horror": ["Crypt", "Phantom", "Cellar", "Curse", "Scarecrow", "Seance"],
    "Sea": ["Harbour", "Voyage", "Lighthouse", "Reef", "Mutiny", "Tide"],
    "Sport": ["Marathon", "Rematch", "Champion", "Season", "Relay", "Underdog"],
}
ADJECTIVES = ["Last", "Silent", "Golden", "Hidden", "Broken", "Distant", "Crimson", "Midnight"]
USERS_PER_FILE = 20_000
FIRST_SECOND, LAST_SECOND = 1_600_000_000, 1_700_000_000


@dataclass(frozen=True)
class Catalogue:
    """Item i belongs to taste i % tastes, and each user has two tastes."""

    users: int = 1000
    items: int = 400
    ratings_per_user: int = 40
    tastes: int = len(GENRES)
    seed: int = 0

    def titles(self) -> pa.Table:
        genres = list(GENRES)
        titles = []
        for item in range(self.items):
            place, taste = divmod(item, self.tastes)
            genre = genres[taste % len(genres)]
            place, noun = divmod(place, len(GENRES[genre]))
            sequel, adjective = divmod(place, len(ADJECTIVES))
            name = f"The {ADJECTIVES[adjective]} {GENRES[genre][noun]}"
            titles.append(f"{name}{f' {sequel + 1}' if sequel else ''} ({genre})")
        return pa.table({"item_id": np.arange(self.items), "title": titles})

    def ratings(self) -> Iterator[pa.Table]:
        """The ratings, some thousands of users at a time, so that any size fits in memory."""
        random = np.random.default_rng(self.seed)
        appeal = 1 / (random.permutation(self.items) + self.items / 100)
        quality = 0.4 * random.normal(size=self.items) + 0.15 * np.log(appeal / appeal.mean())
        for first in range(0, self.users, USERS_PER_FILE):
            count = min(USERS_PER_FILE, self.users - first)
            tastes = random.integers(self.tastes, size=(count, 2))
            user, item = self._watched(random, appeal, tastes)
            to_taste = (tastes[user] == (item % self.tastes)[:, None]).any(axis=1)
            generosity = random.normal(3.2, 0.45, count)
            stars = random.normal(generosity[user] + quality[item] + 0.9 * to_taste, 0.8)
            yield pa.table(
                {
                    "user_id": user + first,
                    "item_id": item,
                    "rating": np.clip(np.rint(stars), 1, 5),
                    "timestamp": random.integers(FIRST_SECOND, LAST_SECOND, len(user)),
                }
            )

    def write(self, folder: Path) -> None:
        """Write `ratings/` and `items.parquet` into the folder."""
        (folder / "ratings").mkdir(parents=True, exist_ok=True)
        for number, table in enumerate(self.ratings()):
            pq.write_table(table, folder / "ratings" / f"part-{number:05}.parquet")
        pq.write_table(self.titles(), folder / "items.parquet")

    def _watched(
        self, random: np.random.Generator, appeal: np.ndarray, tastes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distinct (user, item) pairs in random order, as a log of events would have them."""
        activity = random.lognormal(sigma=0.95, size=len(tastes))
        wanted = np.rint(activity * self.ratings_per_user / activity.mean()).astype(int)
        wanted = np.clip(wanted, min(5, self.items), max(self.items // 2, 1))
        # Draws repeat popular items, so draw spare ones and keep the first `wanted` distinct.
        user = np.repeat(np.arange(len(tastes)), 3 * wanted)
        item = random.choice(self.items, len(user), p=appeal / appeal.sum())
        taste = tastes[user, random.integers(2, size=len(user))]
        taste[random.random(len(user)) < 0.35] = -1
        for each in range(min(self.tastes, self.items)):
            members = np.arange(each, self.items, self.tastes)
            draws = np.flatnonzero(taste == each)
            shares = appeal[members] / appeal[members].sum()
            item[draws] = random.choice(members, len(draws), p=shares)
        distinct = np.sort(np.unique(user * self.items + item, return_index=True)[1])
        user, item = user[distinct], item[distinct]
        place = np.arange(len(user)) - np.searchsorted(user, user)
        kept = random.permutation(np.flatnonzero(place < wanted[user]))
        return user[kept], item[kept]
