"""DDCoT: the LLM answers the sub-questions that it can, and the MLLM the rest."""

from itertools import chain, repeat

import dspy

from backends.prompting.prompts import form_of
from backends.prompting.replies import Unreadable, read
from backends.roles import LLM, MLLM
from backends.steps import annotate, side_by_side
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.ddcot import Decompose, Integrate, Look

_UNRESOLVED = ("uncertain", "insufficient", "cannot be determined", "not provide", "not possible")


class DDCoT(Method):
    def __init__(self) -> None:
        super().__init__()
        self.decompose = Stage("ddcot_decompose", Decompose, LLM, concludes=False)
        self.look = Stage("ddcot_look", Look, MLLM, (0, None))
        self.integrate = Stage("ddcot_integrate", Integrate, LLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        def resolve(pair: tuple[str, str]) -> str:
            sub_question, sub_answer = pair
            if not sub_answer.strip() or any(marker in sub_answer.lower() for marker in _UNRESOLVED):
                sub_answer = self.look(image=image, question=sub_question).answer
            return f"{sub_question} Answer: {sub_answer}"

        try:
            parts = self.decompose(question=question)
        except Unreadable as unreadable:
            parts = read(unreadable.text, form_of(self.decompose.signature))
            if not parts.get("sub_questions"):
                annotate("The raw reply is handed on, and the image is not consulted.")
                return self.integrate(question=question, sub_answers=[unreadable.text])
        sub_answers = chain(parts.get("sub_answers", ()), repeat(""))
        pairs = side_by_side(resolve, list(zip(parts["sub_questions"], sub_answers, strict=False)))
        return self.integrate(question=question, sub_answers=pairs)
