"""Answers questions on this machine, many at a time."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import cast

import dspy
from cachetools import LRUCache, cached

from backends.errors import CallFailed, StopRun, UserError
from backends.imaging.images import Scan, ScanSource, View, source_digest
from backends.imaging.memory_budget import MemoryBudget
from backends.redaction import describe_error
from backends.roles import MLLM, Models
from backends.steps import Step, recording
from eval.records import Question, Result, StepRecord
from eval.runs.recipe import Program
from eval.threads import concurrently

STOPPED = "stopped: "
"""Opens the error of a question that was under way when the run had to stop."""
_SCAN_CACHE_BYTES = 64 * 2**20


def scan_loader(view: View) -> ScanSource:
    """A loader that decodes an image once for all its questions, and only two images at a time."""
    from backends.imaging.studies import load_study  # A finished run does not wait for the readers.

    # Always the same two threads, since the allocator keeps for each thread what it once needed.
    decoding = ThreadPoolExecutor(2)

    @cached(LRUCache(_SCAN_CACHE_BYTES, lambda scan: scan.nbytes), condition=threading.Condition())
    def load(path: str, mask: str | None = None) -> Scan:
        scan = decoding.submit(load_study, path, view, mask).result()
        return replace(scan, details={**scan.details, "file_sha256": source_digest(path)})

    return load


def scans_of(question: Question, scans: ScanSource) -> list[Scan]:
    """Its mask belongs to its first image."""
    return [scans(question.path, question.mask_path), *(scans(path, None) for path in question.more_paths)]


def answer_one(
    program: Program,
    models: Models,
    question: Question,
    scans: ScanSource,
    watch: Callable[[Step], None] | None = None,
    view: View | None = None,
) -> Result:
    """The question's line of answers.jsonl. A failure goes into its `error` and is never raised."""
    result = blank_result(question)
    started = time.time()
    with models.active(), dspy.context(trace=None), recording(watch) as steps:
        try:
            if vision := models.by_role.get(MLLM):
                vision.engine.check_images(question.paths, view)
            first, *more = scans_of(question, scans)
            result["scan"] = first.details  # For a question that fails. The record has what the survey chose.
            if more:
                result["more_scans"] = [scan.details for scan in more]
            result |= program([first, *more], **question.inputs()).record
        except StopRun as error:
            result["error"] = f"{STOPPED}{error}"
        except (CallFailed, UserError) as error:
            result["error"] = describe_error(error)
        except Exception as error:
            result["error"] = f"{type(error).__name__}: {describe_error(error)}"
    return {
        **result,
        "seconds": round(time.time() - started, 3),
        "steps": [cast(StepRecord, asdict(step)) for step in steps],
    }


def blank_result(question: Question) -> Result:
    result = Result(
        id=question.id, answer="", rationale="", error=None, confidence=None, scan=None, seconds=0.0, steps=[]
    )
    return cast(Result, question.record() | result)


def stop_reason(result: Result) -> str | None:
    error = result["error"] or ""
    return error.removeprefix(STOPPED) if error.startswith(STOPPED) else None


def by_image(questions: Iterable[Question]) -> list[list[Question]]:
    groups: dict[str, list[Question]] = {}
    for question in questions:
        groups.setdefault(question.path, []).append(question)
    return list(groups.values())


def answer_locally(
    program: Program, models: Models, questions: Iterable[Question], view: View, concurrency: int
) -> Iterator[Result]:
    """Results as they finish. One image's questions go together, so that its decoding and features are reused."""
    memory = MemoryBudget(scan_loader(view))

    def answer(question: Question) -> Result:
        with memory.scans() as scans:
            return answer_one(program, models, question, scans, view=view)

    ordered = (question for group in by_image(questions) for question in group)
    return concurrently(answer, ordered, concurrency, stop_reason)
