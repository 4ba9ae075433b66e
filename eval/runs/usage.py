"""What a run's answers took: calls, tokens, time and money."""

from collections import Counter
from typing import Any

from backends.budget import paid_in, total
from eval.records import Result
from eval.runs.store import RunFolder

COUNTED_OUTCOMES = ("refusal", "content_filter", "empty", "unreadable")
_FLAGS = ("cached", "truncated", "shortened", "sampled")


def usage(folder: RunFolder) -> dict[str, Any]:
    """Of the questions that are reported. After a smaller `limit`, the folder holds others as well."""
    counts: Counter[str] = Counter()
    left_out: set[str] | None = None
    costs = []
    for result in folder.results():
        counts.update(n=1, calls=len(result["steps"]))
        costs.append(cost_of(result, folder))
        if "cases_left_out" in result:
            left_out = (left_out or set()) | set(result["cases_left_out"])
        for step in result["steps"]:
            counts.update(f"n_{name}" for name in (*filter(step.get, _FLAGS), step["outcome"]))
            counts.update(input_tokens=step["input_tokens"], output_tokens=step["output_tokens"])
    names = ("calls", "input_tokens", "output_tokens", *(f"n_{own}" for own in _FLAGS + COUNTED_OUTCOMES))
    used: dict[str, Any] = {name: counts[name] for name in names}
    if left_out is not None:
        used["n_cases_left_out"] = len(left_out)
    lines = [
        (line["id"], total(own.get("paid", own["cost"]) for own in line["steps"]))
        for _, line in folder.answers.entries()
    ]
    # The calls of a question that was under way at a kill are in no line, and those of a worker are not in the log.
    bills = [total(paid for _, paid in lines), paid_in(folder.calls)]
    used["cost"], used["paid"] = total(costs), None if None in bills else max(bill or 0.0 for bill in bills)
    reported = set(folder.manifest["question_ids"])
    used["calls_per_question"] = counts["calls"] / max(counts["n"], 1)
    # Questions are answered side by side, so the time of some of them is not known.
    used["seconds"] = folder.manifest.get("seconds") if all(id_ in reported for id_, _ in lines) else None
    if folder.manifest["imported"]:  # A file of predictions does not say what they took.
        used |= dict.fromkeys(("calls", "calls_per_question", "input_tokens", "output_tokens", "cost", "paid"))
    return used


def cost_of(result: Result, folder: RunFolder) -> float | None:
    """What the answer costs, whether or not it came from the cache. None if that is unknown."""
    # Steps without `paid` were stored with a cost of 0 where they were cached.
    unpriced = any(step["cached"] and "paid" not in step for step in result["steps"])
    if unpriced and any(
        folder.manifest["settings"][name]["backend"] == "routed" for name in folder.manifest["revisions"]
    ):
        return None
    return total(step["cost"] for step in result["steps"])
