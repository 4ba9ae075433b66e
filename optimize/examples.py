"""The questions that prompts are compiled on."""

from collections.abc import Sequence

import dspy

from backends.errors import UserError
from backends.imaging.images import View
from eval.loaders.datasets import load_dataset
from eval.records import Question, Settings, fingerprint
from eval.runs.runner import scan_loader


def tuning_questions(settings: Settings) -> list[Question]:
    """The dataset's questions that have a reference. Test questions are refused."""
    dataset = settings["dataset"]
    if dataset["split"] in ("paper", "test"):
        raise UserError(
            f"dataset.split={dataset['split']} holds test questions, and prompts tuned on them would flatter every "
            "later score. "
            "Use dataset.split=validation or train."
        )
    questions = load_dataset(
        {**dataset, "split": dataset["split"] or "validation"}, settings["limit"], settings["seed"]
    ).questions
    if not (referenced := [question for question in questions if question.reference is not None]):
        raise UserError("Compiling needs reference answers. Add an `answer` column.")
    return referenced


def divide(
    questions: Sequence[Question], view: View, choose_share: float, seed: int
) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """A part to learn from and a part to choose on. No image, by its pixels, is in both."""
    scans = scan_loader(view)
    by_pixels: dict[str, list[dspy.Example]] = {}
    for question in questions:
        scan = scans(question.path)
        example = dspy.Example(image=dspy.Image(scan.url), **question.inputs(), answer=question.reference)
        by_pixels.setdefault(scan.details["sha256"], []).append(example.with_inputs("image", *question.inputs()))
    images = sorted(by_pixels, key=lambda digest: fingerprint([seed, digest]))
    if len(images) < 2:
        raise UserError("Compiling needs questions on at least two images. Raise limit.")
    cut = min(max(round(len(images) * choose_share), 1), len(images) - 1)
    learn, choose = (
        [example for digest in part for example in by_pixels[digest]] for part in (images[cut:], images[:cut])
    )
    return learn, choose
