"""Looks through a whole volume, film or slide with the question in mind. It is the same for every method."""

import re
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice

import dspy

from backends.errors import CallFailed
from backends.imaging.images import Scan
from backends.roles import MLLM
from backends.steps import recording, side_by_side
from eval.grading.clauses import clauses, is_unsure
from eval.grading.closed import verdicts
from programs.stage import Stage
from signatures.survey import SurveySlice, SurveyTile

_AT_ONCE = 16
_BATCHES = threading.Semaphore(4)
"""Under way in the process, however many questions are: each picture takes a thread and several copies."""
_UNREAD = ("unreadable", "refusal", "content_filter", "empty")
"""Such a picture stays a candidate, and is counted. Any other failure would leave part of the study unseen."""
_NOTHING = re.compile(
    r"\b(?:(?<!with )(?<!has )no|nothing|absent|unremarkable|not (?:see|seen|visible|present|show)"
    r"|(?:^|(?:is|are|looks?|appears?) )(?:normal|clear|negative))\b",
    re.IGNORECASE,
)


class Survey(dspy.Module):
    """One picture to a call, so a model need only say yes or no, and may take a single image."""

    def __init__(self) -> None:
        super().__init__()
        self.slices = Stage("survey", SurveySlice, MLLM, concludes=False)
        self.tiles = Stage("survey_slide", SurveyTile, MLLM, concludes=False)

    def forward(self, scans: Sequence[Scan], question: str) -> list[Scan]:
        """The scans, each study narrowed to the pictures that matter."""
        with dspy.context(trace=None):  # Optimizers tune the method alone.
            return [self._narrowed(scan, question) for scan in scans]

    def _narrowed(self, scan: Scan, question: str) -> Scan:
        if scan.study is None:
            return scan
        score = partial(_score, self.tiles if "tiles" in scan.details else self.slices, question)

        def look(urls: Iterable[str]) -> list[float | None]:
            left = iter(urls)
            scores: list[float | None] = []
            while True:
                with _BATCHES:
                    if not (batch := list(islice(left, _AT_ONCE))):
                        return scores
                    scores += side_by_side(score, batch)

        return scan.study.survey(look, scan)


def _score(stage: Stage, question: str, url: str) -> float | None:
    """From 0.5 up for a yes. The probability, where the engine gives one, orders the pictures."""
    with recording() as steps:
        try:
            marked = stage(image=dspy.Image(url), question=question, config={"final": True}).answer
        except CallFailed as failure:
            if failure.outcome not in _UNREAD:
                raise
            return _in_plain_words(question, steps[-1].reply) if failure.outcome == "unreadable" else None
    if (probability := steps[-1].probability) is None:
        return float(marked)
    return 0.5 * marked + 0.49 * probability


def _in_plain_words(question: str, reply: str) -> float | None:
    """Some models keep to no layout, and say "There is a nodule." or "The lungs are clear."."""
    if said := verdicts(question, reply):
        return float(*said) if len(said) == 1 else None
    denials = [_NOTHING.search(clause.text) for clause in clauses(reply)]
    return 0.0 if denials and all(denials) and not is_unsure(reply) else None
