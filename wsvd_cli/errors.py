"""Errors that the user can put right. Each carries the command's exit code."""

from collections.abc import Sequence
from difflib import get_close_matches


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


class EntryError(DataError):
    """A fault in one entry, found by code that knows positions (from 0) but no names.

    `template` holds "{cell}" and "{gene}".
    """

    def __init__(self, template: str, cell: int, gene: int) -> None:
        super().__init__(template, cell, gene)
        self.template, self.cell, self.gene = template, cell, gene

    def __str__(self) -> str:
        return self.template.format(cell=self.cell, gene=self.gene)

    def named(self, cell: str, gene: str) -> DataError:
        """The same error, with the entry's names."""
        return DataError(self.template.format(cell=repr(str(cell)), gene=repr(str(gene))))


def suggestion(name: str, choices: Sequence[str]) -> str:
    """A sentence that offers the choice nearest to a mistaken name, or else lists the first few."""
    by_lower = {str(choice).lower(): str(choice) for choice in choices}
    if nearest := get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    if not by_lower:
        return "There are none."
    return f"The choices are {', '.join(choices[:12])}{', ...' if len(choices) > 12 else '.'}"
