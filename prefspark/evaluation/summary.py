"""From per-user results to means, intervals and paired comparisons.

A figure is the mean over folds of the mean over users. That is a weighted mean of each user's
own mean, so its error is that of a weighted mean over users: one user in five folds counts as
one observation, not five. With one fold this is exactly Student's paired t-test.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
from scipy import special

from prefspark.blocks.collection import Block, Blocks
from prefspark.evaluation.measuring import Protocol
from prefspark.evaluation.metrics import LIST_METRICS
from prefspark.evaluation.splits import Split

Row = dict[str, Any]
LEAST = ("best_ranks", "catalogue")  # Blocks' values combine by their minimum, not their sum.


def result_name(split: int, model: int) -> str:
    return f"{split}:{model}"


@dataclass(frozen=True)
class Study:
    """What was measured. Result blocks hold a result for some `result_name`s."""

    splits: Sequence[Split]
    models: Sequence[str]
    protocol: Protocol
    listed_twice: Sequence[str] = ()  # These are compared with themselves too.

    def experiments(self) -> Iterator[tuple[str, str, list[int]]]:
        """Each label and set of candidates, with the splits that are its folds."""
        for label in dict.fromkeys(split.label for split in self.splits):
            folds = [place for place, split in enumerate(self.splits) if split.label == label]
            yield from ((label, candidates, folds) for candidates in self.protocol.candidates)

    @property
    def columns(self) -> list[tuple[str, int | None]]:
        lists = [(metric, n) for n in self.protocol.cutoffs for metric in LIST_METRICS]
        return [*lists, ("atop", None)]


def all_results(groups: Sequence[list[Block]]) -> Block:
    return {name: result for group in groups for block in group for name, result in block.items()}


def summarise(study: Study, results: Sequence[Blocks]) -> tuple[list[Row], list[Row]]:
    """The rows of `metrics` and of `comparisons`."""
    sizes = _combined(results, _sizes)
    moments = _combined(results, lambda found: _moments(study, sizes, found))
    metrics: list[Row] = []
    comparisons: list[Row] = []
    for place, (label, candidates, folds) in enumerate(study.experiments()):
        sums = {key: moments[f"{place} {key}"] for key in ("users", "mean", "w2", "w2v", "w2vv")}
        if not sums["users"]:
            continue
        where = {"split": label, "candidates": candidates}
        unit = np.eye(len(study.models))
        for a, model in enumerate(study.models):
            who = {"model": model} | where
            users = {"users": int(sums["users"])}
            for row in _estimates(study, sums, unit[a]):
                del row["p_value"]
                metrics.append(who | row | users)
            metrics += [who | row | users for row in _coverage(study, sizes, folds, a, candidates)]
        selves = [(study.models.index(name),) * 2 for name in study.listed_twice]
        for a, b in (*permutations(range(len(study.models)), 2), *selves):
            for row in _estimates(study, sums, unit[a] - unit[b]):
                row["difference"] = row.pop("value")
                comparisons.append(
                    {"model": study.models[a], "against": study.models[b]} | where | row
                )
    return metrics, comparisons


def _combined(results: Sequence[Blocks], summary: Callable[[Block], Block]) -> Block:
    """Summaries of each block of users, added up."""

    def combine(blocks: list[Block]) -> Block:
        total = {}
        for name in blocks[0]:
            values = [block[name] for block in blocks]
            total[name] = np.min(values, 0) if name.endswith(LEAST) else np.sum(values, 0)
        return total

    return results[0].reduce(lambda *groups: summary(all_results(groups)), combine, *results[1:])


def _sizes(results: Block) -> Block:
    sizes = {}
    for name, result in results.items():
        for candidates, each in result.items():
            sizes[f"{name} {candidates} users"] = len(each["users"])
            sizes |= {f"{name} {candidates} {key}": each[key] for key in LEAST}
    return sizes


def _moments(study: Study, sizes: Block, results: Block) -> Block:
    """Sums over one block's users, with w a user's weight and v their mean values."""
    moments: Block = {}
    for place, (_, candidates, folds) in enumerate(study.experiments()):
        counts = {fold: sizes[f"{result_name(fold, 0)} {candidates} users"] for fold in folds}
        counts = {fold: count for fold, count in counts.items() if count}
        tested = {fold: results[result_name(fold, 0)][candidates]["users"] for fold in counts}
        users = np.unique(np.concatenate([np.zeros(0, int), *tested.values()]))
        weights = np.zeros(len(users))
        weighted = np.zeros((len(study.columns), len(study.models), len(users)))
        for fold, count in counts.items():
            rows, weight = np.searchsorted(users, tested[fold]), 1 / (count * len(counts))
            weights[rows] += weight
            for model in range(len(study.models)):
                each = results[result_name(fold, model)][candidates]
                values = each["values"].reshape(len(rows), len(study.columns) - 1)
                weighted[:, model, rows] += weight * np.vstack([values.T, each["atop"]])
        sums = {
            "users": len(users),
            "mean": weighted.sum(axis=2),
            "w2": weights @ weights,
            "w2v": weighted @ weights,
            "w2vv": weighted @ weighted.transpose(0, 2, 1),
        }
        moments |= {f"{place} {key}": value for key, value in sums.items()}
    return moments


def _estimates(study: Study, sums: Block, contrast: np.ndarray) -> Iterator[Row]:
    """The mean of a combination of models, with its 95% interval and two-sided p-value."""
    used = np.flatnonzero(contrast)
    signs, users = contrast[used], sums["users"]
    means = sums["mean"][:, used] @ signs
    squares = sums["w2vv"][:, used][:, :, used] @ signs @ signs
    spread = squares - 2 * means * (sums["w2v"][:, used] @ signs) + means**2 * sums["w2"]
    errors = np.sqrt(np.maximum(spread, 0) * users / max(users - 1, 1))
    margins = special.stdtrit(users - 1, 0.975) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * special.stdtr(users - 1, -np.abs(means) / errors)
    for (metric, cutoff), mean, margin, p_value in zip(
        study.columns, means, margins, p_values, strict=True
    ):
        if not np.isnan(mean):  # Lists from elsewhere have no whole ranking, and so no ATOP.
            yield {
                "metric": metric, "cutoff": cutoff, "value": mean,
                "low": mean - margin, "high": mean + margin,
                "p_value": 1.0 if abs(mean) < 1e-12 else p_value,
            }  # fmt: skip


def _coverage(
    study: Study, sizes: Block, folds: list[int], model: int, candidates: str
) -> Iterator[Row]:
    """The share of the candidates that anyone is offered. It has no per-user value."""
    shares = defaultdict(list)
    for fold in folds:
        name = f"{result_name(fold, model)} {candidates}"
        for cutoff in study.protocol.cutoffs if sizes[f"{name} users"] else ():
            listed = np.count_nonzero(sizes[f"{name} best_ranks"] <= cutoff)
            shares[cutoff].append(listed / sizes[f"{name} catalogue"])
    for cutoff, values in shares.items():
        yield {"metric": "coverage", "cutoff": cutoff, "value": np.mean(values)}
