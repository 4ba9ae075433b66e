"""What a page shows of one question and one answer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from backends.errors import UserError
from backends.imaging.images import Scan, describe
from eval.page.assembly import packed, write_page
from eval.page.gallery import Gallery
from eval.privacy import Screen
from eval.records import Question, Record, Result, Settings, fingerprint

_STEP = ("stage", "specialist", "role", "reply", "input_tokens", "output_tokens", "seconds", "outcome", "note")
_FLAGS = ("cached", "truncated", "shortened")
_REFUSALS = ("refusal:", "content_filter:")
_SIDE = 2048
_TELLING = {"series": None, "warnings": ()}
"""What can hold a patient's or a file's name."""


def failure(error: str | None) -> str | None:
    return error and ("refused" if error.startswith(_REFUSALS) else "failed")


def question_data(question: Question) -> Record:
    return {**question.columns(), "extra": question.extra}


def answer_data(
    result: Result, view: Mapping[str, Any], gallery: Gallery, screen: Screen, scans: Sequence[Scan] | None = None
) -> Record:
    """Its images, steps and cited cases. The steps' prompts are apart, being most of the text and seldom read."""
    screened = screen.result(result)
    question, named = Question.of(result), Question.of(screened)
    recorded = dict(enumerate([result["scan"], *result.get("more_scans", ())]))
    images = []
    for at, path in enumerate(question.paths):
        # Of swapped images, only the first one's name is recorded.
        name, public = (own.shown * (at == 0) if own.shown else own.images[at] for own in (question, named))
        details = recorded.get(at)
        about = describe({**details, **_TELLING} if screen.hides_files else details) if details else ""
        pictures = gallery.add_scan(scans[at]) if scans else gallery.add(path, name, details, view)
        images.append({"name": public, "about": about, "pictures": pictures, "slices": (details or {}).get("slices")})
    steps: Sequence[Mapping[str, Any]] = screened["steps"]
    rationale = screened["rationale"]
    return {
        "images": images,
        "swapped": bool(question.shown),
        "seen": any(step["role"] == "mllm" and "[image" in step["prompt"] for step in steps) if steps else None,
        "options": question.columns().get("options"),
        "rationale": "" if any(rationale in step["reply"] for step in steps) else rationale,
        "steps": [
            {**{key: step.get(key) for key in _STEP}, "flags": [flag for flag in _FLAGS if step.get(flag)]}
            for step in steps
        ],
        "cases": [
            {
                **{key: public.get(key) for key in ("id", "question", "answer", "nearness")},
                "pictures": gallery.add(case["path"], case["image"], None, view)[:1],
            }
            for case, public in zip(result.get("cases", ()), screened.get("cases", ()), strict=True)
        ],
    }


def write_answers(
    results: Sequence[Result], settings: Sequence[Settings], out: Path, scans: Sequence[Scan] | None
) -> None:
    if not results or len(results) != len(settings):
        raise UserError("A page needs at least one answer, and the settings of each.")
    salt, gallery = fingerprint([own["scan"] for own in results]), Gallery(True, _SIDE)
    screen = Screen.of([{"settings": {"share": own.get("share")}, "id": salt} for own in settings])
    answers = []
    for result, own in zip(results, settings, strict=True):
        error = screen.error(result["error"], Question.of(result))
        answers.append(
            {
                **answer_data(result, own["image"], gallery, screen, scans),
                "label": own["choices"]["method"] + " (not zero-shot)" * ("cases" in result),
                "models": _models(result, own),
                "status": failure(error),
                "text": error or result["answer"],
                "confidence": result["confidence"],
                "prompts": [step["prompt"] for step in result["steps"]],
            }
        )
    index = {"question": question_data(screen.question(Question.of(results[0]))), "answers": answers}
    write_page(out, "answer.html", [packed("index", index), *gallery.blocks()])
    gallery.warn()


def _models(result: Result, settings: Settings) -> list[str]:
    """Of those that were called, the names without their folders."""
    parts = {"model" if step["role"] == "mllm" else "llm" for step in result["steps"]}
    names = (settings[part].get("name") or settings["model"].get("name") for part in sorted(parts, reverse=True))
    return list(dict.fromkeys(Path(str(name)).name for name in names))
