"""Holds a bundle to its fleet, by the rules that `load` will go by there."""

from collections.abc import Sequence
from dataclasses import replace

from cukiln.binary.reader import read_image
from cukiln.compat.loaders import Verdict, judge_machine
from cukiln.compat.report import Checker, Result, result_of
from cukiln.compat.rules import Machine
from cukiln.errors import BundleError, Error
from cukiln.targets.facts import NEWEST


def require_working(fleet: Sequence[Machine]) -> None:
    """Before the compiles: no code helps a machine whose GPU and driver do not go together."""
    verdicts = ((it, judge_machine(it)) for it in fleet)
    if hopeless := [result_of(it, verdict, verdict.fix) for it, verdict in verdicts if verdict]:
        raise _not_covered(hopeless, hopeless)


def require_covered(bundle: bytes, fleet: Sequence[Machine]) -> tuple[Result, ...]:
    """No machine is taken to have an assembler, and a driver past the tables counts as the last."""
    checker = Checker(read_image(bundle), "cukiln")
    results = tuple(checker.check(replace(it, driver=min(it.driver, NEWEST))) for it in fleet)
    if failing := [it for it in results if it.verdict not in ("native", "jit")]:
        raise _not_covered([replace(it, fix=_in_our_terms(it)) for it in failing], results)
    return results


def beyond_reach(machines: Sequence[Machine], error: Error) -> BundleError:
    """For machines that no installed compiler can serve."""
    verdict = Verdict("fails", f"{error.summary}.\n{error.evidence}", cause=error.cause)
    results = [result_of(it, verdict, error.fix.splitlines()) for it in machines]
    return _not_covered(results, results)


def _in_our_terms(result: Result) -> str:
    rest = [it for it in result.fix.splitlines() if not it.startswith(("rebuild", "install"))]
    return "\n".join([f"add the target {result.target}, or leave the targets to the fleet", *rest])


def _not_covered(failing: Sequence[Result], results: Sequence[Result]) -> BundleError:
    names = ", ".join(f"{it.gpu} with driver {it.driver}" for it in failing)
    error = BundleError(
        f"The bundle would not cover {names}",
        cause="fleet-not-covered",
        evidence="\n".join(dict.fromkeys(it.reason for it in failing)),
        fix=[*failing[0].fix.splitlines(), "take it out of the fleet"],
    )
    error.results = tuple(results)
    return error
