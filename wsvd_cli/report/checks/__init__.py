"""What can be wrong with a fit. Each check measures one number, and grades it."""

from typing import Any

from wsvd_cli.engine.sweep import Runner
from wsvd_cli.events import log, note
from wsvd_cli.report.checks import batches, components, projection
from wsvd_cli.report.checks.stability import stability
from wsvd_cli.report.checks.verdict import SEVERITY, Check
from wsvd_cli.report.evidence import Evidence


def run_checks(runner: Runner, evidence: Evidence) -> dict[str, Check]:
    """The checks that apply, by their names in the JSON log."""
    if evidence.stored.is_projection:
        checks = {"own_fit": projection.own_fit(evidence), "novelty": projection.novelty(evidence)}
    else:
        checks = {"convergence": _convergence(evidence), "stability": stability(runner, evidence)}
    return checks | batches.check(evidence) | components.check(evidence)


def overall(checks: dict[str, Check]) -> str:
    """The worst verdict."""
    return max((check.verdict for check in checks.values()), key=SEVERITY.index)


def announce(checks: dict[str, Check]) -> None:
    """Put the verdicts in the JSON log, and warn of those that are not a pass."""
    facts: dict[str, Any] = {name: vars(check) for name, check in checks.items()}
    note("report", verdict=overall(checks), checks=facts)
    for check in checks.values():
        if check.advice:
            log.warning("%s: %s. %s %s", check.title, check.verdict, check.finding, check.advice)


def _convergence(evidence: Evidence) -> Check:
    trace = evidence.result.trace
    count = len(trace.objective)
    after = f"after {count} iteration{'s' * (count != 1)}"
    if trace.converged:
        return Check("Convergence", "pass", f"The fit settled {after}.", count)
    advice = "Fit again with a higher --max-iter."
    return Check("Convergence", "fail", f"The fit was still moving {after}.", count, advice)
