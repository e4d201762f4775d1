"""The failures that get one plain message instead of a stack trace."""


class InputError(ValueError):
    """The config or the input is wrong. The command exits with status 2."""


class SetupError(RuntimeError):
    """The machine or cluster is not ready for the job. The command exits with status 1."""
