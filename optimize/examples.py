"""The questions that prompts are compiled on."""

import logging
from collections.abc import Sequence

import dspy
from scipy.cluster.hierarchy import DisjointSet

from backends.errors import UserError
from backends.imaging.images import View
from eval.config import RunConfig
from eval.loaders.datasets import load_dataset, tuning_split
from eval.questions import Question
from eval.records import fingerprint
from eval.runs.runner import scan_loader, shown_image

logger = logging.getLogger(__name__)


def tuning_questions(config: RunConfig) -> list[Question]:
    """The dataset's questions that have a reference. Test questions are refused."""
    split = config.dataset.model_copy(update={"split": tuning_split(config.dataset)})
    dataset = load_dataset(split, config.limit, config.seed)
    for note in dataset.notes:
        logger.warning("%s", note)
    if not (referenced := [question for question in dataset.questions if question.reference is not None]):
        raise UserError("Compiling needs reference answers. Add an `answer` column.")
    return referenced


def divide(
    questions: Sequence[Question], view: View, choose_share: float, seed: int
) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """A part to learn from and a part to choose on. No image, by its pixels, is in both, and no patient or cluster."""
    scans, linked, examples = scan_loader(view), DisjointSet(), []
    for question in questions:
        image, shown = shown_image(question, scans)
        inputs = {"image": image, **question.inputs()}
        keys = [scan.details["sha256"] for scan in shown] + [f"~{key}" for key in question.related]
        for key in keys:
            linked.add(key)
            linked.merge(keys[0], key)
        examples.append((keys[0], dspy.Example(truth=question, **inputs).with_inputs(*inputs)))
    names = {linked[name]: name for name in map(min, linked.subsets())}
    groups: dict[str, list[dspy.Example]] = {}
    for key, example in examples:
        groups.setdefault(names[linked[key]], []).append(example)
    order = sorted(groups, key=lambda name: fingerprint([seed, name]))
    if len(order) < 2:
        apart = " that no question, patient or dataset.cluster joins" * (len(linked) > 1)
        raise UserError(f"Compiling needs questions on at least two images{apart}. Raise limit.")
    cut = min(max(round(len(order) * choose_share), 1), len(order) - 1)
    learn, choose = ([example for name in part for example in groups[name]] for part in (order[cut:], order[:cut]))
    return learn, choose
