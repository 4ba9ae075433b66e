"""Whether compiled prompts have seen a run's images."""

import logging
from collections.abc import Sequence

from backends.errors import UserError
from backends.imaging.images import View, load_scan
from eval.records import Question
from eval.runs.runner import file_digest

logger = logging.getLogger(__name__)


def image_hashes(path: str, view: View) -> set[str]:
    """Of the file and of its pixels, so that neither another name, another format nor another window hides it."""
    try:
        return {load_scan(path, view).details["sha256"], file_digest(path)}
    except UserError:
        return set()  # Its questions fail by themselves.


def count_overlap(tuned_on: frozenset[str], questions: Sequence[Question], view: View) -> dict[str, int]:
    """The overlap as metrics. Empty for prompts that were not compiled."""
    if not tuned_on:
        return {}
    shared = {path for path in {path for own in questions for path in own.paths} if image_hashes(path, view) & tuned_on}
    asked = sum(not shared.isdisjoint(question.paths) for question in questions)
    if shared:
        logger.warning(
            "These prompts were tuned on %d of this run's images, which carry %d of its %d questions. "
            "The overlap may flatter the scores, and is logged with them.",
            len(shared),
            asked,
            len(questions),
        )
    return {"overlap_images": len(shared), "overlap_questions": asked}
