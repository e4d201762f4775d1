"""Alternate between user factors and item factors, as ALS and SVD both do.

A half-step is one join. Each block of ratings receives only the opposite factor rows that it
touches, computes its own, and sends them straight to the blocks that need them next.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks, Sent
from prefspark.blocks.matrix import Matrix
from prefspark.kernels.arrays import entry_rows, used_columns
from prefspark.kernels.eigenbasis import Opposite, gram, to_eigenbasis

# A block's ratings, the opposite factors and its own last factors, to its new factors.
Update = Callable[[csr_array, Opposite, np.ndarray | None], np.ndarray]
# Storing the state now and then bounds the plan, the shuffle files and the cost of a lost worker.
STEPS_BETWEEN_SAVES = 8
# A block that wants this share of the rows is sent them all, so that one copy serves many blocks.
NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Alternation:
    """`messages` hold the factors that `last_side` computed, addressed to `next_side`."""

    last_side: Blocks
    next_side: Blocks
    messages: Blocks
    unsaved_steps: int = 0

    @classmethod
    def start(cls, matrix: Matrix, user_factors: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Begin from the factors that `user_factors` gives for an array of user numbers."""
        bounds = matrix.layout.user_bounds
        users = matrix.rows.map(partial(_with_routes, matrix.layout.item_bounds)).keep()
        items = matrix.columns.map(partial(_with_routes, bounds)).keep()

        def begin(number: int, own: list[Block]) -> Sent:
            factors = user_factors(np.arange(bounds[number], bounds[number + 1]))
            return _send(number, own[0], factors, {})

        return cls(users, items, users.join(begin))

    def step(self, update: Update, forget: bool = False) -> Self:
        """Compute the other side. With `forget`, the step after it starts without a guess."""

        def half_step(number: int, own: list[Block], messages: list[Block]) -> Sent:
            matrix, state = own[0]["matrix"], messages[number]["state"]
            opposite = to_eigenbasis(
                map(_wanted_rows, messages), matrix.shape[1], _whole_gram(messages)
            )
            factors = update(matrix, opposite, state.get("previous"))
            return _send(number, own[0], factors, {} if forget else {"previous": state["factors"]})

        messages = self.next_side.join(half_step, self.messages)
        stepped = type(self)(self.next_side, self.last_side, messages, self.unsaved_steps + 1)
        return stepped.saved() if stepped.unsaved_steps >= STEPS_BETWEEN_SAVES else stepped

    def saved(self) -> Self:
        return replace(self, messages=self.messages.keep(), unsaved_steps=0)

    def spectrum(self) -> np.ndarray:
        """The eigenvalues of the last factors' Gram matrix, largest first."""
        grams = [summary["gram"] for summary in self.messages.narrowed(1).part("summary").collect()]
        return np.maximum(np.linalg.eigvalsh(np.sum(grams, axis=0))[::-1], 0)

    def result(self, finish: Callable[[np.ndarray, np.ndarray], Block]) -> Blocks:
        """What `finish` makes of each block of the last factors and their whole Gram matrix."""
        return self.messages.join(
            lambda n, messages: [
                (n, finish(messages[n]["state"]["factors"], _whole_gram(messages)))
            ]
        )


def _with_routes(opposite_bounds: tuple[int, ...], block: Block) -> Block:
    """The block on the columns that it uses, and for each opposite block the rows it shares."""
    matrix, count = block["matrix"], len(opposite_bounds) - 1
    routes = np.zeros((count, matrix.shape[0]), bool)
    if count == 1:
        routes[0] = np.diff(matrix.indptr) > 0
    else:
        owner = np.repeat(np.arange(count, dtype=np.int32), np.diff(opposite_bounds))
        routes[owner[matrix.indices], entry_rows(matrix)] = True
    return {"matrix": used_columns(matrix)[0], "routes": routes}


def _send(number: int, block: Block, factors: np.ndarray, previous: Block) -> Sent:
    """A message to each opposite block, with the rows that it needs.

    The one to this block's own number also carries the `state`: all of this side's new factors, and
    the other side's `previous` ones, from which its next step starts. Joining them in from an
    earlier step instead would make Spark's plan branch at every step.
    """
    summary = {"gram": gram(factors)}
    for target, wanted in enumerate(block["routes"]):
        is_most = wanted.sum() >= NEARLY_ALL * len(wanted)
        message = {"rows": factors, "wanted": wanted} if is_most else {"rows": factors[wanted]}
        state = {"state": {"factors": factors} | previous} if target == number else {}
        yield target, message | {"summary": summary} | state


def _wanted_rows(message: Block) -> np.ndarray:
    wanted = message.get("wanted")
    return message["rows"] if wanted is None or wanted.all() else message["rows"][wanted]


def _whole_gram(messages: list[Block]) -> np.ndarray:
    return np.sum([message["summary"]["gram"] for message in messages], axis=0)
