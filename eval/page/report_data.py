"""The data behind the report. All statistics are worked out here, and the page only shows them."""

import heapq
from collections.abc import Iterator, Sequence

from eval.analysis import breakdowns
from eval.analysis.diagnostic import curves
from eval.analysis.differences import against, differences, usage_of
from eval.analysis.rows import StudyRow
from eval.analysis.scored import Group
from eval.grading.answer import count_outcomes
from eval.page.answers import answer_data, prompts_of, question_data
from eval.page.assembly import Block, packed
from eval.page.gallery import Gallery
from eval.page.messages import failure_in_words
from eval.privacy import Screen, is_public
from eval.records import Question, Record, Result, fingerprint

_QUESTIONS_PER_CHUNK = 20
"""Steps are stored in compressed chunks, and the page opens only the one that it shows."""


def screen_of(group: Group, share: Sequence[str]) -> Screen:
    """Beside a benchmark's run, a file of predictions withholds only the columns that it adds."""
    public = [run for run in group.every_run if is_public(run.folder.manifest["settings"])]
    columns = {name for run in public for row in run.rows for name in Question.of(row).extra}
    return Screen.of([run.folder.manifest for run in group.every_run], [*share, *columns, *["dataset"] * bool(public)])


def report_blocks(groups: Sequence[Group], screens: Sequence[Screen], gallery: Gallery, most: int) -> Iterator[Block]:
    samples = [_sample(group, most) for group in groups]
    for group, screen in zip(groups, screens, strict=True):
        group.name = screen.dataset(group.name)
    index = {
        "chunk": _QUESTIONS_PER_CHUNK,
        "labels": list(dict.fromkeys(run.label for group in groups for run in group.runs)),
        "metrics": {name: metric.label for group in groups for name, metric in group.metrics.items()},
        "scores": [{**row, "run": None} for row in differences(groups)],  # `run` is a path on this machine.
        "groups": list(map(_describe, groups, screens, samples)),
    }
    yield packed("index", index)
    for number, (group, screen) in enumerate(zip(groups, screens, strict=True)):
        for at, chunk in enumerate(_chunks(group, samples[number])):
            details = [
                [
                    answer_data(result, run.folder.manifest["settings"]["image"], gallery, screen)
                    | {"verdict": row.get("verdict"), "whole": result["answer"] * (_text(row) != result["answer"])}
                    for result, row in pairs
                ]
                for run, pairs in zip(group.every_run, chunk, strict=True)
            ]
            prompts = [[prompts_of(result) for result, _ in pairs] for pairs in chunk]
            yield packed(f"steps-{number}-{at}", details)
            yield packed(f"prompts-{number}-{at}", prompts)
    yield from gallery.blocks()


def _sample(group: Group, most: int) -> list[int]:
    """The places of `most` questions. Up to half are ones that failed, and the rest are chosen by a hash of the id."""
    places = range(len(group.questions))
    if len(places) <= most:
        return list(places)
    failed = set([place for place in places if any(run.rows[place]["error"] for run in group.every_run)][: most // 2])
    group.notes.append(
        f"The page lists a sample of {most:,} of the {len(places):,} questions, with {len(failed):,} that failed. "
        "Scores and counts cover all. questions= changes its size."
    )
    return sorted(heapq.nsmallest(most, places, lambda at: (at not in failed, fingerprint(group.questions[at].id))))


def _describe(group: Group, screen: Screen, shown: Sequence[int]) -> Record:
    return {
        "name": group.name,
        "metric": group.metric,
        "leading": group.leading,
        "judge": group.runs[0].judge,
        "rules": group.runs[0].rules,
        "clustered_by": group.clustered_by,
        "notes": group.notes,
        "figures": curves.figures(group),
        "n": len(group.questions),
        "questions": [question_data(screen.question(group.questions[place])) for place in shown],
        "breakdowns": list(breakdowns.by_column(group, group.metric, screen).items()),
        "left_out": list(breakdowns.left_out(group, screen).items()),
        "rows": [
            {
                **usage_of(run),
                "label": run.label,
                "zero_shot": run.zero_shot,
                "counts": count_outcomes([row for repeat in run.repeats for row in repeat.rows]),
                "as_baseline": list(against(group, group.metric, run).items()),
                "specialists": breakdowns.specialist_use(run),
            }
            for run in group.runs
        ],
        "runs": [
            {
                "label": run.label + f", repeat {repeat.repeat}" * bool(run.further),
                "row": run.label,
                "answers": [_answer(repeat.rows[place], screen) for place in shown],
            }
            for run in group.runs
            for repeat in run.repeats
        ],
    }


def _text(row: StudyRow) -> str:
    return row.get("scored_answer", row["answer"])


def _answer(row: StudyRow, screen: Screen) -> Record:
    outcome, error = row["outcome"], screen.error(row["error"], Question.of(row))
    right = None if outcome == "unjudged" or not Question.of(row).references else outcome == "right"
    text = failure_in_words(error) if error else _text(row)
    shown = {"status": outcome, "right": right, "failed": bool(error), "text": text}
    return shown | {"grade": row["grade"], "confidence": row["confidence"], "probability": row.get("probability")}


def _chunks(group: Group, shown: Sequence[int]) -> Iterator[list[list[tuple[Result, StudyRow]]]]:
    """For a few questions at a time, each run's whole results."""
    runs = group.every_run
    offsets = [{result["id"]: offset for offset, result in run.folder.answers.entries()} for run in runs]
    for start in range(0, len(shown), _QUESTIONS_PER_CHUNK):
        parts = [[run.rows[place] for place in shown[start : start + _QUESTIONS_PER_CHUNK]] for run in runs]
        yield [
            list(zip(run.folder.answers.at(own[row["id"]] for row in rows), rows, strict=True))
            for run, own, rows in zip(runs, offsets, parts, strict=True)
        ]
