"""Errors that the user can put right. Each carries the command's exit code."""


class WsvdError(Exception):
    """A problem told in one or two plain sentences: what, where, and the remedy."""

    exit_code = 1


class DataError(WsvdError, ValueError):
    """The input cannot be read or does not suit the model."""


class UsageError(WsvdError, ValueError):
    """The options are wrong, or do not go together."""

    exit_code = 2


class BudgetError(WsvdError, MemoryError):
    """The job needs more memory than it may use."""

    exit_code = 137
