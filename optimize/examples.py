"""The questions that prompts are compiled on."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dspy
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from backends.errors import CallFailed, UserError
from backends.imaging.images import Scan, View, load_scan
from eval.config import RunConfig
from eval.loaders.datasets import load_dataset, tuning_split
from eval.near_copies import Sketches, sketches
from eval.questions import Question
from eval.records import fingerprint
from eval.runs.runner import scan_loader, scans_of
from eval.threads import concurrently
from programs.method import Method, shown
from programs.query import Query

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Output = TypeVar("Output")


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
) -> tuple[list[Question], list[Question]]:
    """A part to learn from and a part to choose on. No image or near copy is in both, and no patient or cluster."""
    scans = {path: load_scan(path, view) for path in {path for question in questions for path in question.paths}}
    linked = DisjointSet()
    for question in questions:
        keys = [scans[path].details["sha256"] for path in question.paths] + [f"~{key}" for key in question.related]
        for key in keys:
            linked.add(key)
            linked.merge(keys[0], key)
    _link_near_copies(linked, {scan.details["sha256"]: scan for scan in scans.values()})
    names = {linked[name]: name for name in map(min, linked.subsets())}
    groups: dict[str, list[Question]] = {}
    for question in questions:
        groups.setdefault(names[linked[scans[question.path].details["sha256"]]], []).append(question)
    order = sorted(groups, key=lambda name: fingerprint([seed, name]))
    if len(order) < 2:
        apart = " that are no near copies, and that no question, patient or dataset.cluster joins" * (len(linked) > 1)
        raise UserError(f"Compiling needs questions on at least two images{apart}. Raise limit.")
    cut = min(max(round(len(order) * choose_share), 1), len(order) - 1)
    learn, choose = ([own for name in part for own in groups[name]] for part in (order[cut:], order[:cut]))
    return learn, choose


def examples_of(questions: Sequence[Question], program: Method, config: RunConfig) -> list[dspy.Example]:
    """With the pictures that a run would show. The active models survey each study once, for all prompts."""
    scans = scan_loader(config.image)

    def example(own: Question) -> dspy.Example:
        try:
            surveyed = program.survey(scans_of(own, scans), Query(own.question, own.options, own.context))
        except CallFailed as error:
            raise UserError(f"The survey of question {own.id} failed, so no prompts were written: {error}") from error
        inputs = {"image": shown(surveyed), **own.inputs()}
        return dspy.Example(truth=own, **inputs).with_inputs(*inputs)

    return each(example, questions, config.concurrency)


def each(work: Callable[[Item], Output], items: Sequence[Item], concurrency: int) -> list[Output]:
    """The outputs in order. A stop waits for the calls in flight, so that they are cached and their cost is logged."""

    def attempt(place: int) -> tuple[int, Any]:
        try:
            with dspy.context(trace=None):
                return place, work(items[place])
        except UserError as error:
            return place, error

    finished = concurrently(attempt, range(len(items)), concurrency, lambda own: isinstance(own[1], UserError))
    outputs = [output for _, output in sorted(finished)]
    if stops := [output for output in outputs if isinstance(output, UserError)]:
        raise stops[0]
    return outputs


def _link_near_copies(linked: DisjointSet, scans: dict[str, Scan]) -> None:
    def pictures(name: str) -> list[Image.Image]:
        return [dspy.Image(url).to_pil() for url in scans[name].urls]

    names = {sketch: name for name in scans for sketch in sketches(pictures(name))}
    originals = Sketches(names)
    for name in scans:
        for sketch in originals.matching(pictures(name)):
            linked.merge(name, names[sketch])
