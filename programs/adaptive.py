"""Adaptive MC-CoT: the MLLM answers first, and the specialists are consulted only when it is unsure."""

import re
from collections.abc import Iterable, Mapping
from statistics import fmean

import dspy

from backends.prompting.parsing import is_refusal
from backends.prompting.sampling import SAMPLING_TEMPERATURE
from backends.roles import LLM, MLLM
from backends.steps import Step, recording, side_by_side
from backends.validation import Amount, Count
from programs.confidence import leaning, says_yes
from programs.mccot import MCCoT
from programs.query import Query
from programs.stage import Stage
from signatures.adaptive import FirstLook, WeighFirstAnswer


class AdaptiveMCCoT(MCCoT):
    """Its prediction has a `confidence` from 0 to 1, which ranks answers and is no calibrated probability.

    Args:
        specialists: Abilities by name. The paper's three by default.
        without: Specialists that are not offered.
        caption: Whether a caption is made for the specialists.
        guide: Whether a specialist's task comes with a guide.
        threshold: A first answer of this confidence stands.
        samples: Further first answers to compare, for a model that gives no token probabilities.
    """

    def __init__(
        self,
        specialists: Mapping[str, str] | None = None,
        without: Iterable[str] = (),
        caption: bool = True,
        guide: bool = True,
        threshold: Amount = 0.5,
        samples: Count = 2,
    ) -> None:
        super().__init__(specialists, without, caption, guide)
        self.threshold = threshold
        self.samples = samples
        self.first_look = Stage("first_look", FirstLook, MLLM, (1, 1 + samples), sees_history=False)
        self.synthesize = Stage("synthesize", WeighFirstAnswer, LLM)
        for stage in (self.caption, self.assign, self.synthesize):
            if stage is not None:
                stage.times = (0, 1)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        first, confidence, step = self.look(image, question)
        probability = None
        # A history is for the LLM to weigh, so with one the first look never has the last word.
        if confidence >= self.threshold and not question.history:
            final = dspy.Prediction(answer=first, rationale="The vision model was sure of its first answer.")
            probability = None if question.options or says_yes(first, question) is None else step.probability
        else:
            caption, findings = self.investigate(image, question)
            final = self.synthesize(question=question, caption=caption, findings=findings, first_answer=first)
            confidence *= (1 + agreement(first, final.answer)) / 2
        final.confidence, final.confidence_from = confidence, "samples" if step.confidence is None else "tokens"
        final.probability = (
            leaning(says_yes(final.answer, question), confidence) if probability is None else probability
        )
        return final

    def look(self, image: dspy.Image, question: Query) -> tuple[str, float, Step]:
        """The first answer, how sure the MLLM is of it by token probabilities or else by agreement, and its step."""
        with recording() as steps:
            first = self.first_look(image=image, question=question, config={"confidence": True}).answer
        if is_refusal(first):
            return first, 0.0, steps[-1]
        if steps[-1].confidence is not None:
            return first, steps[-1].confidence, steps[-1]

        def again(seed: int) -> float:
            sampling = {"temperature": SAMPLING_TEMPERATURE, "seed": seed}
            return agreement(first, self.first_look(image=image, question=question, config=sampling).answer)

        return first, fmean(side_by_side(again, range(1, self.samples + 1))), steps[-1]


def agreement(one: str, other: str) -> float:
    """The share of their words that two answers have in common."""
    first, second = (set(re.findall(r"\w+", text.casefold())) - {"a", "an", "the"} for text in (one, other))
    return len(first & second) / max(len(first | second), 1)
