"""The methods that answer from solved cases. They are not zero-shot."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dspy

from backends.errors import CallFailed, UserError
from backends.prompting.message_images import MARK, groups_in, named
from backends.prompting.words import words
from backends.roles import MLLM, model_for
from backends.steps import recording
from backends.validation import Amount, Count, Share, Whole
from programs.cases.archive import Archive, Case, Neighbours
from programs.cases.vote import Vote, is_yes_or_no
from programs.confidence import OPEN_QUESTION
from programs.mccot import MCCoT
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.direct import AnswerDirectly
from signatures.cases import CompareWithCases

_ARCHIVE = "archive"
Cited = Sequence[tuple[Case, float]]


class NearestCases(Method):
    """The weighted vote of the nearest cases, with no model.

    Args:
        archive: The solved cases.
        neighbours: How many vote.
        image_weight: How much the image counts in nearness, beside the question's 1.
    """

    def __init__(self, archive: Archive | None = None, neighbours: Count = 5, image_weight: Amount = 1.0) -> None:
        super().__init__()
        self.archive, self.neighbours, self.image_weight = archive, neighbours, image_weight

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        found = _given(self.archive).nearest(image, question, self.neighbours, self.image_weight)
        if not found.cases:
            raise CallFailed("empty", "every solved case is on this image or of this patient")
        voters = [(case, near) for case, near in found.cases if _as_answer(case.answer, question)] or found.cases
        return _voted(Vote.of([(case.answer, near) for case, near in voters]), voters, found, question)


class MCCoTCases(MCCoT):
    """MC-CoT with an archive as one more specialist.

    Args:
        archive: The solved cases.
        specialists: Abilities by name. The paper's three by default.
        without: Specialists that are not offered.
        caption: Whether a caption is made.
        guide: Whether a specialist's task comes with a guide.
        consult: Whether the other specialists and the LLM take part. If not, the MLLM has the last word.
        bar: The share of questions that the models get right. A vote stands where it should do better.
        neighbours: How many cases vote.
        shown: The most cases that the models are shown.
        images: Of how many of those the MLLM sees the image, if it takes several.
        image_weight: How much the image counts in nearness, beside the question's 1.
        sure: Without `consult`, an answer of this confidence that the MLLM gives alone is not set beside cases.
    """

    shows_cases = True

    def __init__(
        self,
        archive: Archive | None = None,
        specialists: Mapping[str, str] | None = None,
        without: Iterable[str] = (),
        caption: bool = True,
        guide: bool = True,
        consult: bool = True,
        bar: Share = 0.5,
        neighbours: Count = 5,
        shown: Count = 3,
        images: Whole = 2,
        image_weight: Amount = 1.0,
        sure: Share = 0.6,
    ) -> None:
        super().__init__(specialists, without, caption, guide)
        self.archive, self.bar, self.neighbours, self.image_weight = archive, bar, neighbours, image_weight
        self.shown, self.images, self.sure = shown, images, sure
        self.compare = Stage("compare_cases", CompareWithCases, MLLM)
        self.alone = None if consult else Stage("direct", AnswerDirectly, MLLM)
        if not consult:
            del self.caption, self.assign, self.guide, self.observe, self.synthesize
        for stage in self.predictors():
            stage.times = 0, stage.times[1]

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        archive = _given(self.archive)
        found = archive.nearest(image, question, self.neighbours, self.image_weight)
        thresholds = archive.thresholds(self.neighbours, self.image_weight, self.bar)
        near = [(case, nearness) for case, nearness in found.cases if nearness >= thresholds.near]
        if near:
            vote = Vote.of([(case.answer, nearness) for case, nearness in found.cases])
            fits = _as_answer(vote.answer, question) and _could_answer(vote.answer, question)
            # A vote reads no history.
            if thresholds.lets_stand(vote) and fits and not question.history:
                return _voted(vote, found.cases, found, question)
        near = [(case, nearness) for case, nearness in near if _could_answer(case.answer, question)][: self.shown]
        if self.alone:
            return self.look_alone_first(self.alone, near, found, image, question)
        view = self.look_with(near, image, question) if near else None
        caption, findings = self.investigate(image, question)
        if view is not None:
            cases = " ".join(f"({number}) {_stated(case)}" for number, (case, _) in enumerate(near, 1))
            findings[_ARCHIVE] = (
                f"Solved cases of other patients: {cases} Beside them, this image suggests: {view.answer}"
            )
        final = self.synthesize(question=question, caption=caption, findings=findings)
        return _citing(final, near, found)

    def look_alone_first(
        self, alone: Stage, near: Cited, found: Neighbours, image: dspy.Image, question: Query
    ) -> dspy.Prediction:
        """A small model copies from cases even where it knows better, so it is shown them only if it is unsure."""
        with recording() as steps:
            own = alone(image=image, question=question)
        if not near:
            return _citing(own, near, found)
        if (steps[-1].confidence or 0) < self.sure:
            return _citing(self.look_with(near, image, question), near, found)
        own.rationale = "The nearest solved cases do not agree, and the vision model was sure without them."
        return _citing(own, near, found)

    def look_with(self, near: Cited, image: dspy.Image, question: Query) -> dspy.Prediction:
        """The MLLM's answer beside the cases. The question's images are numbered first, so that its marks hold."""
        model, own = model_for(MLLM), groups_in(image)
        most = model.adapter.max_images or model.engine.most_images
        images, lines = [image], []
        for place, (case, _) in enumerate(near):
            mark = ""
            if place < self.images and most != 1:
                shown = [*images, _given(self.archive).image_of(case)]
                if most is None or sum(map(len, groups_in(shown))) <= most:
                    mark = _marks(len(groups_in(images)), len(groups_in(shown)))
                    images = shown
            lines.append(f"\n{mark}{_stated(case)}")
        new = _marks(0, len(own)) if len(images) > 1 and not MARK.search(question) else ""
        config = {"specialist": _ARCHIVE}
        return self.compare(images=images, solved_cases="".join(lines), new_image=new, question=question, config=config)


def _given(archive: Archive | None) -> Archive:
    if archive is None:
        raise UserError("This method has no solved cases. Build it with programs.build.load() and cases.path=.")
    return archive


def _could_answer(answer: str, question: str) -> bool:
    """To the text encoder, "Is the appendix enlarged?" is near "Describe the appendix", which "No" does not answer."""
    return not (is_yes_or_no(answer) and OPEN_QUESTION.match(question))


def _marks(before: int, last: int) -> str:
    return "".join(f"<image {number}>" for number in range(before + 1, last + 1))


def _stated(case: Case) -> str:
    return named(f"{case.question} Answer: {case.answer}")


def _as_answer(answer: str, question: Query) -> str | None:
    """With options, the one that says the same, if any does."""
    options = question.options
    same = [f"({letter}) {text}" for letter, text in options.items() if words(text) == words(answer)]
    return (same[0] if same else None) if options else answer


def _voted(vote: Vote, voters: Cited, found: Neighbours, question: Query) -> dspy.Prediction:
    reason = f"The nearest solved cases give this answer, with {vote.share:.0%} of their weight."
    prediction = dspy.Prediction(
        answer=_as_answer(vote.answer, question) or vote.answer, rationale=reason, confidence=vote.share
    )
    return _citing(prediction, voters, found)


def _citing(prediction: dspy.Prediction, cited: Cited, found: Neighbours) -> dspy.Prediction:
    cases: list[dict[str, Any]] = [
        {name: getattr(case, name) for name in ("id", "image", "question", "answer")}
        | {"path": case.paths[0], "nearness": nearness}
        for case, nearness in cited
    ]
    lines = [f"Case {case.id} (nearness {nearness:.2f}): {_stated(case)}" for case, nearness in cited]
    rationale = "\n".join(filter(None, [prediction.get("rationale"), *(lines or ["No solved case is near."])]))
    return dspy.Prediction(
        **{**dict(prediction.items()), "rationale": rationale, "cases": cases, "cases_left_out": found.left_out}
    )
