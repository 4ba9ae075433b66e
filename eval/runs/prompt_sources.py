"""What a run's prompts draw on besides the method, which the reader of any of its scores must know."""

from collections.abc import Mapping
from typing import Any

NOT_ZERO_SHOT = "not zero-shot"
TUNED = "tuned"
TUNED_ON_TEST = "tuned on test questions"
MEANINGS = {
    NOT_ZERO_SHOT: "draws on solved cases or worked examples",
    TUNED: "has prompts that an optimizer chose on other questions",
    TUNED_ON_TEST: "is scored on questions that its prompts were chosen on, so its score is too high",
}


def marks_of(manifest: Mapping[str, Any]) -> list[str]:
    measures, marks = manifest.get("measures", {}), []
    if "overlap_questions" in measures:
        marks.append(TUNED_ON_TEST if measures["overlap_questions"] > measures.get("overlap_left_out", 0) else TUNED)
    if manifest["labels"].get("cases") or any(own.get("demos") for own in manifest.get("prompts", {}).values()):
        marks.append(NOT_ZERO_SHOT)
    return marks
