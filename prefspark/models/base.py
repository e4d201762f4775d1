"""What an algorithm has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from scipy.sparse import csr_array

from prefspark.blocks.collection import Block, Blocks
from prefspark.blocks.matrix import Matrix
from prefspark.errors import InputError
from prefspark.models.scorers import Scorer

# From some users' signals to their scores, whether or not the model was trained on those users.
Fitted = Callable[[csr_array], Scorer]


@dataclass(frozen=True)
class Context:
    """The settings that all models share."""

    seed: int = 0
    task_mb: float = 2048

    def require_memory(self, what: str, size: float) -> None:
        """Refuse work that needs `size` bytes in one task, if that is past the budget."""
        if size > self.task_mb * 2**20:
            raise InputError(
                f"{what} needs about {size / 2**20:,.1f} MB in one task, and task_mb is "
                f"{self.task_mb:g}. Raise task_mb, or use pref_als or pref_item_knn with the "
                "fixed neighbourhood, which scale to any size."
            )


class Algorithm(ABC):
    """Subclasses are frozen dataclasses, whose fields are the keys under [models.NAME]."""

    needs_spark: ClassVar[bool] = False  # It cannot be fitted inside a task.
    leaves_notes: ClassVar[bool] = False  # Its parts may hold {"note": {"text": ...}} for users.

    @abstractmethod
    def fit(self, signals: Matrix, context: Context) -> Blocks:
        """The parts of the trained model."""

    @abstractmethod
    def load(self, parts: list[Block]) -> Fitted:
        """The trained model, ready to score. All work that needs no user is done here, once."""


def positive(default: Any, tune: tuple[float, float] | None = None) -> Any:
    """A setting. With `tune`, that job searches it between those bounds, on a log scale."""
    return field(default=default, metadata={"gt": 0, "lt": 1e9, "tune": tune})


def not_negative(default: Any, tune: tuple[float, float] | None = None) -> Any:
    return field(default=default, metadata={"ge": 0, "lt": 1e9, "tune": tune})
