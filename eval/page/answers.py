"""What a page shows of one question and one answer."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backends.errors import UserError
from backends.imaging.images import describe, which
from backends.imaging.studies import locate
from eval.page.assembly import packed, write_page
from eval.page.gallery import Gallery
from eval.page.messages import failure_in_words
from eval.privacy import Screen
from eval.records import Question, Record, Result, Settings, fingerprint
from eval.survey_steps import with_survey_folded

if TYPE_CHECKING:
    from eval.analysis.diagnostic.thresholds import Thresholds

_STEP = ("stage", "specialist", "role", "reply", "input_tokens", "output_tokens", "seconds", "outcome", "note")
_FLAGS = ("cached", "truncated", "shortened")
_REFUSALS = ("refusal:", "content_filter:")
_SIDE = 2048
_TELLING = {"series": None, "warnings": ()}
"""What can hold a patient's or a file's name."""


def question_data(question: Question) -> Record:
    return {**question.columns(), "extra": question.extra}


def step_data(step: Mapping[str, Any]) -> Record:
    """Without its prompt."""
    return {**{key: step.get(key) for key in _STEP}, "flags": [flag for flag in _FLAGS if step.get(flag)]}


def shown_data(details: Mapping[str, Any] | None) -> Record:
    """What each picture of a volume, film or slide is, and where it lies."""
    if not details:
        return {}
    slices, tiles = details.get("slices") or [], details.get("tiles") or []
    unit, slabs = "frame" if details.get("film") else "slice", details.get("slabs") or zip(slices, slices, strict=True)
    captions = [f"{unit}s {first}–{last}" if last > first else f"{unit} {first}" for first, last in slabs]
    captions += [which({**details, "tiles": [tile]}) for tile in tiles]
    whole = bool(tiles) and tiles[0]["region"][2:] == details["slide"]
    return {"captions": captions, "places": locate(details) if whole or not tiles else [], "is_slide": bool(tiles)}


def images_data(result: Result, view: Mapping[str, Any], gallery: Gallery, screen: Screen) -> list[Record]:
    question = Question.of(result)
    named, recorded, images = screen.question(question), [result["scan"], *result.get("more_scans", ())], []
    for at, (path, details) in enumerate(zip_longest(question.paths, recorded)):
        # Of swapped images, only the first one's name is recorded.
        name, public = (own.shown * (at == 0) if own.shown else own.images[at] for own in (question, named))
        about = describe({**details, **_TELLING} if screen.hides_files else details) if details else ""
        pictures = gallery.add(path, name, details, view, None if at else question.mask_path)
        images.append({"name": public, "about": about, "pictures": pictures, **shown_data(details)})
    return images


def answer_data(result: Result, view: Mapping[str, Any], gallery: Gallery, screen: Screen) -> Record:
    """Its images, steps and cited cases. The steps' prompts are apart, being most of the text and seldom read."""
    question, steps, rationale = Question.of(result), result["steps"], result["rationale"]
    public = screen.result(result)
    return {
        "cause": public["error"],
        "outputs": [(name, str(value)) for name, value in public.get("outputs", {}).items()],
        "images": images_data(result, view, gallery, screen),
        "swapped": bool(question.shown),
        "seen": any(step["role"] == "mllm" and "[image" in step["prompt"] for step in steps) if steps else None,
        "options": question.columns().get("options"),
        "rationale": "" if any(rationale in step["reply"] for step in steps) else rationale,
        "steps": list(map(step_data, with_survey_folded(steps))),
        "cases": [
            {
                **{key: named.get(key) for key in ("id", "question", "answer", "nearness")},
                "pictures": gallery.add(case["path"], case["image"], None, view)[:1],
            }
            for case, named in zip(result.get("cases", ()), public.get("cases", ()), strict=True)
        ],
    }


def prompts_of(result: Result) -> list[str]:
    return [step["prompt"] for step in with_survey_folded(result["steps"])]


def answer_text(result: Result, threshold: "Thresholds | None") -> Record:
    """Under a threshold, an answer that is not sure enough is withheld."""
    if threshold and (unsure := threshold.unsure(result)):
        return {"answer": unsure.partition("; try ")[0].removesuffix(")") + ")", "unsure": True, "facts": []}
    answer, option = result["answer"], Question.of(result).options.get(result["answer"])
    shares = {"confidence": result["confidence"], "probability of yes": result.get("probability")}
    facts = [f"{name} {share:.2f}" for name, share in shares.items() if share is not None]
    return {"answer": f"{answer}. {option}" if option else answer, "facts": [f"{result['seconds']:.1f} s", *facts]}


def write_answers(
    results: Sequence[Result], settings: Sequence[Settings], out: Path, threshold: "Thresholds | None" = None
) -> None:
    """One question's page, with the answers of one method or of several, each with its settings."""
    if not results:
        raise UserError("There is no answer to save.")
    salt, gallery = fingerprint([own["scan"] for own in results]), Gallery(True, _SIDE)
    screen = Screen.of([{"settings": {"share": own.get("share")}, "id": salt} for own in settings])
    answers = []
    for result, own in zip(results, settings, strict=True):
        error = screen.error(result["error"], Question.of(result))
        answers.append(
            {
                **answer_data(result, own["image"], gallery, screen),
                **({"answer": failure_in_words(error), "facts": []} if error else answer_text(result, threshold)),
                "label": own["choices"]["method"] + " (not zero-shot)" * ("cases" in result),
                "models": _models(result, own),
                "status": error and ("refused" if error.startswith(_REFUSALS) else "failed"),
                "prompts": prompts_of(result),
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
