"""The questions that prompts are compiled on."""

import logging
from collections.abc import Sequence

import dspy
from scipy.cluster.hierarchy import DisjointSet

from backends.errors import UserError
from backends.imaging.images import View
from eval.loaders.datasets import load_dataset, tuning_split
from eval.records import Question, Settings, fingerprint
from eval.runs.runner import scan_loader, shown_image

logger = logging.getLogger(__name__)


def tuning_questions(settings: Settings) -> list[Question]:
    """The dataset's questions that have a reference. Test questions are refused."""
    config = {**settings["dataset"], "split": tuning_split(settings["dataset"])}
    dataset = load_dataset(config, settings["limit"], settings["seed"])
    for note in dataset.notes:
        logger.warning("%s", note)
    if not (referenced := [question for question in dataset.questions if question.reference is not None]):
        raise UserError("Compiling needs reference answers. Add an `answer` column.")
    return referenced


def divide(
    questions: Sequence[Question], view: View, choose_share: float, seed: int
) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """A part to learn from and a part to choose on. No image, by its pixels, is in both, and no cluster."""
    scans, linked, examples = scan_loader(view), DisjointSet(), []
    for question in questions:
        image, shown = shown_image(question, scans)
        inputs = {"image": image, **question.inputs()}
        truth = {"answer": question.reference, "options": question.options, "alternatives": list(question.alternatives)}
        keys = [scan.details["sha256"] for scan in shown] + [f"~{question.cluster}"] * (question.cluster is not None)
        for key in keys:
            linked.add(key)
            linked.merge(keys[0], key)
        examples.append((keys[0], dspy.Example(**(truth | inputs)).with_inputs(*inputs)))
    names = {linked[name]: name for name in map(min, linked.subsets())}
    groups: dict[str, list[dspy.Example]] = {}
    for key, example in examples:
        groups.setdefault(names[linked[key]], []).append(example)
    order = sorted(groups, key=lambda name: fingerprint([seed, name]))
    if len(order) < 2:
        apart = " that no question or dataset.cluster joins" * (len(linked) > 1)
        raise UserError(f"Compiling needs questions on at least two images{apart}. Raise limit.")
    cut = min(max(round(len(order) * choose_share), 1), len(order) - 1)
    learn, choose = ([example for name in part for example in groups[name]] for part in (order[cut:], order[:cut]))
    return learn, choose
