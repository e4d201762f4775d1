"""The failures that get one plain message instead of a stack trace."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """The config or the input is wrong, in one way or several. The command exits with status 2."""

    def lines(self) -> list[str]:
        if len(self.args) == 1:
            return [self.args[0]]
        return [f"{len(self.args)} things need mending:", *(f"- {each}" for each in self.args)]

    def __str__(self) -> str:
        return "\n".join(self.lines())


class SetupError(RuntimeError):
    """The machine or cluster is not ready for the job. The command exits with status 1."""


class Faults(list[str]):
    """Faults that are gathered to be named together, since each attempt costs the user time."""

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.extend(error.args)

    def raise_if_any(self) -> None:
        if self:
            raise InputError(*dict.fromkeys(self))
