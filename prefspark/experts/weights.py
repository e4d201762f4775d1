"""OWA weights. Each method is its running total Q: W_k = Q(k) - Q(k - 1), among m experts."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from pyspark.sql import Column
from pyspark.sql import functions as F

from prefspark.config.schema import Consensus

QUANTIFIERS = {
    "most": (0.3, 0.8),
    "at_least_half": (0.0, 0.5),
    "as_many_as_possible": (0.5, 1.0),
    "pas": (0.0, 1.0),
}


@dataclass(frozen=True)
class Weighting:
    running_total: Callable[[Column, Column], Column]
    order: str

    def mean_weight(self, before: Column, up_to: Column, experts: Column) -> Column:
        """The mean of the weights after the first `before`, up to `up_to`."""
        total = self.running_total(up_to, experts) - self.running_total(before, experts)
        return total / (up_to - before)


def weighting(method: str, settings: Consensus) -> Weighting:
    if method == "most_preferred_first":
        return Weighting(lambda k, m: k / m * (2 * m + 1 - k) / (m + 1), settings.order or "expert")
    if method == "custom" and settings.weights:
        return Weighting(_through(settings.weights), settings.order or "expert")
    low, high = QUANTIFIERS.get(method) or settings.quantifier or (0, 1)

    def rising(k: Column, m: Column) -> Column:
        return F.least(F.greatest((k / m - low) / (high - low), F.lit(0.0)), F.lit(1.0))

    # Equal weights give the same scores in either order, and the experts' order costs less.
    return Weighting(rising, settings.order or ("expert" if method == "pas" else "score"))


def _through(weights: list[float]) -> Callable[[Column, Column], Column]:
    """Exactly these weights for as many experts, and the same curve for any other number."""
    totals = [0.0, *(total / sum(weights) for total in accumulate(weights)), 1.0]
    knots = F.expr(f"array({', '.join(f'{total!r}d' for total in totals)})")

    def running_total(k: Column, m: Column) -> Column:
        along = k * len(weights) / m
        knot = F.floor(along).cast("int")
        low, high = F.get(knots, knot), F.get(knots, knot + 1)
        return low + (high - low) * (along - knot)

    return running_total
