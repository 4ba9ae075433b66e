"""The answer that is scored, found anew in what a run folder stores. No model is asked."""

from collections.abc import Iterator

from backends.calls import NEXT_REPLY
from backends.prompting.answers import CLOSES_THINKING, OPENS_THINKING, find_answer, visible
from eval.grading.answer import Answer
from eval.questions import Question
from eval.records import Result, StepRecord
from eval.runs.store import RunFolder


def extract_answers(folder: RunFolder) -> Iterator[Answer]:
    thinkers = _unannounced_thinkers(folder)
    for result in folder.results():
        question = Question.of(result)
        if result["error"]:
            yield Answer(question, error=result["error"])
            continue
        reply = _reply(result, thinkers)
        answer = find_answer(reply)
        # An imported reply holds its own rationale.
        rationale = result["rationale"] or (visible(reply) if answer != visible(reply) else "")
        missing = not answer and bool(result["answer"].strip())
        yield Answer.of(question, answer, rationale=rationale, missing=missing)


def _unannounced_thinkers(folder: RunFolder) -> set[str | None]:
    """The roles whose chat template opens the thinking, so that a served reply shows only where it ends.

    None stands for an imported file. That does not say which replies were cut, so most of them must show it.
    """
    roles: set[str | None] = set()
    balance = 0
    for result in folder.results():
        roles |= {step["role"] for step in result["steps"] if _only_closes(step["reply"])}
        balance += 1 if _only_closes(result["answer"]) else -1
    return roles | {None} if folder.manifest["imported"] and balance > 0 else roles


def _only_closes(reply: str) -> bool:
    return bool(CLOSES_THINKING.search(reply)) and not OPENS_THINKING.search(reply)


def _reply(result: Result, thinkers: set[str | None]) -> str:
    """The stored answer, unless that was taken from a reply's thinking."""
    stored, steps = result["answer"], result["steps"]
    if None in thinkers and not CLOSES_THINKING.search(stored):
        return ""
    sources = [step for step in steps if step["stage"] == steps[-1]["stage"] and stored and stored in step["reply"]]
    shown = [_shown(step, thinkers) for step in sources]
    return shown[-1] if shown and not any(stored in text for text in shown) else stored


def _shown(step: StepRecord, thinkers: set[str | None]) -> str:
    if step["truncated"] and step["role"] in thinkers and not CLOSES_THINKING.search(step["reply"]):
        return ""
    return "\n".join(map(visible, step["reply"].split(NEXT_REPLY)))
