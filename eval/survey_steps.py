"""A survey makes a call for each picture of a study. Pages and traces show those calls as one step."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

Step = Mapping[str, Any]

_STAGES = ("survey", "survey_slide")
_MOST_REPLIES, _LONGEST_REPLY = 5, 60


def with_survey_folded(steps: Iterable[Step]) -> list[Step]:
    folded: list[Step] = []
    for is_survey, run in groupby(steps, lambda step: step["stage"] in _STAGES):
        calls = list(run)
        folded += [_as_one(calls)] if is_survey else calls
    return folded


def _as_one(calls: Sequence[Step]) -> Step:
    """It has the first call's prompt."""
    replies = Counter(call["reply"].strip()[:_LONGEST_REPLY] or call["outcome"] for call in calls)
    listed = [f"{count} × {reply}" for reply, count in replies.most_common(_MOST_REPLIES)]
    started = min(call["started"] for call in calls)
    return {
        **calls[0],
        **{name: sum(call[name] for call in calls) for name in ("input_tokens", "output_tokens")},
        "reply": "\n".join([f"Pictures looked at, one by one: {len(calls)}. The commonest replies:", *listed]),
        "started": started,
        "seconds": max(call["started"] + call["seconds"] for call in calls) - started,
        "cached": all(call["cached"] for call in calls),
        "outcome": next((call["outcome"] for call in calls if call["outcome"] != "ok"), "ok"),
    }
