"""What a check says."""

from dataclasses import dataclass
from typing import Literal, get_args

type Verdict = Literal["skipped", "pass", "warn", "fail"]

SEVERITY = get_args(Verdict.__value__)
LEAST_CELLS = 100  # with fewer, neighbours and outliers tell too little
TOO_FEW = f"This needs at least {LEAST_CELLS} cells."
NO_MATRIX = "The file no longer holds the values that were fitted."


@dataclass(frozen=True)
class Check:
    """A verdict, what was found, and for a warning or a failure what to do."""

    title: str
    verdict: Verdict
    finding: str
    value: float | None = None
    advice: str = ""


@dataclass(frozen=True)
class Scale:
    """How a check's number is graded. High values are bad if `fail` lies above `warn`, and else low ones."""

    title: str
    warn: float
    fail: float

    def badness(self, value: float) -> float:
        """0 where warnings begin, and 1 where failures do."""
        return (value - self.warn) / (self.fail - self.warn)

    def graded(self, value: float, finding: str, advice: str) -> Check:
        if self.badness(value) <= 0:
            return Check(self.title, "pass", finding, float(value))
        return Check(
            self.title, "warn" if self.badness(value) <= 1 else "fail", finding, float(value), advice
        )

    def skipped(self, why: str) -> Check:
        return Check(self.title, "skipped", why)

    def worst(self, checks: list[Check], otherwise: str) -> Check:
        """The worst of several graded checks. If there are none, a skipped one."""
        return max(checks, key=lambda check: self.badness(check.value or 0), default=self.skipped(otherwise))
