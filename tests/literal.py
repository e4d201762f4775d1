"""The formulas written out densely and slowly, sharing no code with the product."""

import numpy as np


def dense(table):
    """Users x items, with NaN where there is no rating."""
    return table.pivot(index="user_id", columns="item_id", values="rating").to_numpy(float)


def preferences(ratings, alpha=1.0, beta=0.5):
    scores = np.zeros(ratings.shape)
    for user, row in enumerate(ratings):
        own = row[~np.isnan(row)]
        below, equal = (own[None] < own[:, None]).sum(1), (own[None] == own[:, None]).sum(1)
        scores[user, ~np.isnan(row)] = (alpha * below + beta * equal) / len(own)
    return scores


def baseline(ratings):
    mean, seen = np.nanmean(ratings), ~np.isnan(ratings)
    users = np.zeros((len(ratings), 1))
    for _ in range(10):
        items = np.nansum(ratings - mean - users, 0) / (10 + seen.sum(0))
        users = (np.nansum(ratings - mean - items, 1) / (15 + seen.sum(1)))[:, None]
    return mean + users + items


def cosines(seen, shrinkage=0.0):
    """Between columns. Rounding keeps cosines that are equal on paper equal."""
    shared = seen.T.astype(float) @ seen
    weights = shared / (np.sqrt(np.outer(np.diag(shared), np.diag(shared))) + shrinkage)
    np.fill_diagonal(weights, 0)
    return weights.round(13)


def item_knn(signals, seen, k, neighbourhood="fixed", normalize=False, shrinkage=0.0):
    """Transpose the arguments and the result for user kNN."""
    weights, scores = cosines(seen, shrinkage), np.zeros(seen.shape)
    for item, row in enumerate(weights):
        order = np.argsort(-row, kind="stable")
        order = order[:k] if neighbourhood == "fixed" else order
        used = row[order] * (seen[:, order] & (seen[:, order].cumsum(1) <= k))
        total = used.sum(1) if normalize else 1
        scores[:, item] = (used * signals[:, order]).sum(1) / np.where(total > 0, total, 1)
    return scores


def top(scores, seen, n):
    """Each user's best unseen items that have any score, with ties to the lower item."""
    masked = np.where(seen | (scores == 0), -np.inf, scores.round(11))
    order = np.argsort(-masked, axis=1, kind="stable")[:, :n]
    return [[int(i) for i in row if masked[user, i] > -np.inf] for user, row in enumerate(order)]


def als_objective(users, items, signals, seen, alpha, penalty):
    errors = (1 + alpha * signals) * (seen - users.astype(float) @ items.T) ** 2
    return errors.sum() + penalty * ((users**2).sum() + (items**2).sum())


def atop(scores, candidates, relevant):
    others = scores[candidates]
    below = [(others < scores[i]).sum() + ((others == scores[i]).sum() - 1) / 2 for i in relevant]
    return np.mean(below) / (len(others) - 1)


def owa(lists, weights, order):
    """`lists` are item -> position, best expert first."""
    items = sorted({item for each in lists for item in each})

    def score(listed, item):
        if item not in listed:
            return 0.0
        positions = np.array(list(listed.values()))
        place = (positions < listed[item]).sum() + ((positions == listed[item]).sum() + 1) / 2
        return (len(items) - place + 1) / len(items)

    scores = np.array([[score(each, item) for each in lists] for item in items])
    scores = -np.sort(-scores) if order == "score" else scores
    return dict(zip(items, scores @ weights, strict=True))
