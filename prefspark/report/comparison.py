"""The evaluation's tables, arranged as people read them: the best model first."""

from dataclasses import dataclass

from prefspark.runs.record import Record

SIGNIFICANCE = 0.05
TITLES = {
    "all": "All items",
    "long_tail": "Without the most-rated items",
    "new_users": "Users with no history",
}


@dataclass(frozen=True)
class Standing:
    model: str
    values: dict[str, float]  # Each metric at the longest cut-off.
    low: float | None
    high: float | None
    verdict: str


@dataclass(frozen=True)
class Contest:
    """One split and one set of candidates, ordered by NDCG at the longest cut-off."""

    split: str
    candidates: str
    cutoff: int
    users: int
    standings: list[Standing]
    rows: list[Record]

    @property
    def title(self) -> str:
        return TITLES[self.candidates]


def contests(metrics: list[Record], comparisons: list[Record]) -> list[Contest]:
    keys = dict.fromkeys((row["split"], row["candidates"]) for row in metrics)

    def among(rows: list[Record], key: tuple[str, str]) -> list[Record]:
        return [row for row in rows if (row["split"], row["candidates"]) == key]

    return [_contest(*key, among(metrics, key), among(comparisons, key)) for key in keys]


def _contest(
    split: str, candidates: str, metrics: list[Record], comparisons: list[Record]
) -> Contest:
    cutoff = max(row["cutoff"] or 0 for row in metrics)
    longest = [row for row in metrics if row["cutoff"] in (cutoff, None)]
    ndcg = sorted(
        (row for row in longest if row["metric"] == "ndcg"), key=lambda row: -row["value"]
    )
    p_values = {
        row["model"]: row["p_value"]
        for row in comparisons
        if (row["against"], row["metric"], row["cutoff"]) == (ndcg[0]["model"], "ndcg", cutoff)
    }
    standings = [
        Standing(
            row["model"],
            {each["metric"]: each["value"] for each in longest if each["model"] == row["model"]},
            row["low"],
            row["high"],
            "best" if row is ndcg[0] else _verdict(p_values.get(row["model"])),
        )
        for row in ndcg
    ]
    return Contest(split, candidates, cutoff, ndcg[0]["users"], standings, metrics)


def _verdict(p_value: float | None) -> str:
    if p_value is None:
        return "too few users"
    shown = "p<0.001" if p_value < 0.001 else f"p={p_value:.3f}"
    return f"{'worse' if p_value < SIGNIFICANCE else 'no clear gap'} ({shown})"
