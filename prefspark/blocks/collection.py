"""Numbered blocks and the one operation on them: join by number, compute, send on.

Models are written against `Blocks`. The same model code then runs as DataFrame joins on a
cluster (`SparkBlocks`), or inside one task or one test (`LocalBlocks`).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

# Names to arrays, sparse matrices, numbers, strings or further blocks. Never changed in place.
Block = dict[str, Any]
Sent = Iterable[tuple[int, Block]]
# Called with a number and, from each collection, the list of blocks that have that number.
Work = Callable[..., Sent]


class Blocks(ABC):
    """Blocks numbered 0..count-1. Several may share a number; they are ordered by sender."""

    count: int

    @abstractmethod
    def join(self, work: Work, *others: Any) -> Self:
        """Do the work for each number that has blocks. It sends at most one to each number."""

    @abstractmethod
    def map(self, function: Callable[[Block], Block]) -> Self:
        """Change each block. This may be done again at each use, so `keep` what is costly."""

    @abstractmethod
    def everywhere(self, count: int) -> Self:
        """All the blocks, in order, under every number below `count`."""

    @abstractmethod
    def part(self, name: str) -> Self:
        """Only the inner block `name`, from the blocks that have it."""

    @abstractmethod
    def narrowed(self, count: int) -> Self:
        """Only the blocks numbered below `count`."""

    @abstractmethod
    def keep(self) -> Self:
        """Compute the blocks now, so that later uses do not repeat the work."""

    @abstractmethod
    def collect(self) -> list[Block]:
        """Bring the blocks to the caller. For summaries, never for ratings."""

    def gathered(self) -> Self:
        """All the blocks under number 0, for work that needs one task."""
        return self.everywhere(1)

    def reduce(
        self, summary: Callable[..., Block], combine: Callable[[list[Block]], Block], *others: Any
    ) -> Block:
        """`summary` of each number's blocks, as `join` gives them, combined into one block.

        A task combines them, so that the driver never holds more than one.
        """
        summaries = self.join(lambda _, *blocks: [(0, summary(*blocks))], *others)
        if self.count == 1:
            return combine(summaries.collect())
        return summaries.narrowed(1).join(lambda _, each: [(0, combine(each))]).collect()[0]


@dataclass(frozen=True)
class LocalBlocks(Blocks):
    groups: list[list[Block]]

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> Self:
        return cls([[block] for block in blocks])

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.groups)

    def join(self, work: Work, *others: Self) -> Self:
        received: list[list[Block]] = [[] for _ in self.groups]
        for number in range(self.count):
            inputs = [each.groups[number] for each in (self, *others)]
            for target, block in work(number, *inputs) if any(inputs) else ():
                received[target].append(block)
        return type(self)(received)

    def map(self, function: Callable[[Block], Block]) -> Self:
        return type(self)([[function(block) for block in group] for group in self.groups])

    def everywhere(self, count: int) -> Self:
        return type(self)([self.collect()] * count)

    def part(self, name: str) -> Self:
        return type(self)([[each[name] for each in group if name in each] for group in self.groups])

    def narrowed(self, count: int) -> Self:
        return type(self)(self.groups[:count])

    def keep(self) -> Self:
        return self

    def collect(self) -> list[Block]:
        return [block for group in self.groups for block in group]
