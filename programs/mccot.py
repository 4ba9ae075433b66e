"""MC-CoT: an LLM plans and teaches, an MLLM looks, and the LLM concludes."""

from collections.abc import Iterable, Mapping

import dspy

from backends.errors import UserError
from backends.roles import LLM, MLLM
from backends.steps import annotate, side_by_side
from programs.method import Method
from programs.query import Query
from programs.specialists import load_specialists
from programs.stage import Stage
from signatures.mccot import (
    ASSIGN_LEADS,
    GUIDE_LEADS,
    AssignTasks,
    DescribeImage,
    ObserveImage,
    SynthesizeAnswer,
    SynthesizeWithImage,
    WriteGuide,
    with_tasks,
)


class MCCoT(Method):
    """The paper's method. Its ablations are the arguments.

    Args:
        specialists: Abilities by name. The paper's three by default.
        without: Specialists that are not offered.
        caption: Whether a caption is made.
        guide: Whether a specialist's task comes with a guide.
        synthesizer: The role that concludes. `mllm` is shown the image.
    """

    def __init__(
        self,
        specialists: Mapping[str, str] | None = None,
        without: Iterable[str] = (),
        caption: bool = True,
        guide: bool = True,
        synthesizer: str = LLM,
    ) -> None:
        super().__init__()
        without = [without] if isinstance(without, str) else list(without)
        offered = load_specialists() if specialists is None else specialists
        if unknown := set(without) - set(offered):
            raise UserError(f"`without` names {', '.join(unknown)}, but the specialists are {', '.join(offered)}.")
        if synthesizer not in (LLM, MLLM):
            raise UserError(f"synthesizer={synthesizer} is unknown. Choose {LLM} or {MLLM}.")
        self.specialists = {name: abilities for name, abilities in offered.items() if name not in without}
        per_specialist = (0, len(self.specialists))
        self.caption = Stage("caption", DescribeImage, MLLM, sees_options=False) if caption else None
        self.assign = Stage("assign", with_tasks(AssignTasks, self.specialists), LLM, leads=ASSIGN_LEADS)
        self.guide = Stage("guide", WriteGuide, LLM, per_specialist, GUIDE_LEADS, sees_history=False) if guide else None
        self.observe = Stage("observe", ObserveImage, MLLM, per_specialist)
        self.synthesize = Stage(
            "synthesize", SynthesizeAnswer if synthesizer == LLM else SynthesizeWithImage, synthesizer
        )

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        caption, findings = self.investigate(image, question)
        seen = {"image": image} if self.synthesize.role == MLLM else {}
        return self.synthesize(question=question, caption=caption, findings=findings, **seen)

    def investigate(self, image: dspy.Image, question: Query) -> tuple[str, dict[str, str]]:
        """The caption, and the finding of each specialist that was given a task."""
        caption = self.caption(image=image, question=question).caption if self.caption else ""
        tasks = self.assign(question=question, caption=caption, specialists=self.specialists)
        active = [name for name in self.specialists if tasks[name]]
        if not active:
            annotate("No specialist was chosen, so the answer rests on the caption.")
        findings = side_by_side(lambda name: self.consult(name, image, question, tasks[name]), active)
        return caption, dict(zip(active, findings, strict=True))

    def consult(self, specialist: str, image: dspy.Image, question: Query, task: str) -> str:
        label = {"specialist": specialist}
        guide = self.guide(question=question, task=task, config=label).guide if self.guide else ""
        finding: str = self.observe(image=image, task=task, guide=guide, config=label).finding
        return finding
