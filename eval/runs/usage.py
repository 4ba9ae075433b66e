"""What a run's answers took: calls, tokens, time and money."""

from collections import Counter
from typing import Any

from backends.budget import total
from eval.runs.store import RunFolder

COUNTED_OUTCOMES = ("refusal", "content_filter", "empty", "unreadable")
_FLAGS = ("cached", "truncated", "shortened", "sampled")


def usage(folder: RunFolder) -> dict[str, Any]:
    """Of the questions that are reported. After a smaller `limit`, the folder holds others as well."""
    counts: Counter[str] = Counter()
    left_out: set[str] | None = None
    for result in folder.results():
        counts.update(n=1, calls=len(result["steps"]))
        if "cases_left_out" in result:
            left_out = (left_out or set()) | set(result["cases_left_out"])
        for step in result["steps"]:
            counts.update(f"n_{name}" for name in (*filter(step.get, _FLAGS), step["outcome"]))
            counts.update(input_tokens=step["input_tokens"], output_tokens=step["output_tokens"])
    names = ("calls", "input_tokens", "output_tokens", *(f"n_{own}" for own in _FLAGS + COUNTED_OUTCOMES))
    used: dict[str, Any] = {name: counts[name] for name in names}
    if left_out is not None:
        used["n_cases_left_out"] = len(left_out)
    # Attempts that failed and were repeated were paid for too.
    costs = [(line["id"], total(step["cost"] for step in line["steps"])) for _, line in folder.answers.entries()]
    reported = set(folder.manifest["question_ids"])
    used["cost"] = total(cost for id_, cost in costs if id_ in reported)
    used["calls_per_question"] = counts["calls"] / max(counts["n"], 1)
    # Questions are answered side by side, so the time of some of them is not known.
    used["seconds"] = folder.manifest.get("seconds") if all(id_ in reported for id_, _ in costs) else None
    if folder.manifest["imported"]:  # A file of predictions does not say what they took.
        used |= dict.fromkeys(("calls", "calls_per_question", "input_tokens", "output_tokens", "cost"))
    return used
