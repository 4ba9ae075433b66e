"""Writes the methods of a paper from one run's record, and lists what only its authors can supply."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from eval.analysis.layout import Layout
from eval.analysis.scored import Group, Run
from eval.analysis.study import open_study
from eval.analysis.typesetting import Table, markdown, markdown_text
from eval.grading.answer import SHORTFALLS, count_outcomes
from eval.grading.metrics import kind_of
from eval.runs.prompt_sources import MEANINGS
from eval.runs.summary import dollars

_ROLES = {"model": ("mllm", "The vision-language model"), "llm": ("llm", "The language model, which saw no image,")}
_KINDS = {"open": "open", "closed": "closed", "choice": "multiple-choice"}
_LEFT_OUT = {"no_image": "had no image", "uncertain": "had an uncertain label", "blank": "had a blank label"}
_CONFIDENCE = {
    "tokens": "token probabilities",
    "samples": "the agreement among sampled answers",
    "method": "the method",
}
_DIAGNOSTIC = (
    "For each finding, sensitivity, specificity and predictive values have Korn and Graubard's intervals, and AUROC "
    "has Newcombe's, widened to Obuchowski's variance. The figures that follow pool all findings."
)
_JUDGES = {
    "nli": "by rules on their words and then by entailment under {}",
    "yes_no": "by rules on their words and then by a yes or no from {}",
    "function": "by the authors' function {}",
}


def methods_text(path: str | Path) -> str:
    """Markdown. It names no folder, address or patient."""
    (group,) = open_study([path], paired=False)
    run = group.runs[0]
    parts = {"Data": _data(group, run), "Scoring": _scoring(group, run), "Software": _software(run)}
    if not run.folder.manifest["imported"]:
        parts = {"Data": parts.pop("Data"), "Models": _models(run), "Method and prompts": _method(run), **parts}
    text = [f"**{title}.** {markdown_text(' '.join(sentences))}\n" for title, sentences in parts.items()]
    with Path(__file__).with_name("checklist.csv").open(encoding="utf-8") as stream:
        items = list(csv.reader(stream))[1:]
    if run.folder.manifest["imported"]:
        items.insert(
            0, ["The models, versions, dates, prompts and decoding behind the predictions", "6a, 6c, 7c", "22"]
        )
    caption = "The run's record does not hold these items of TRIPOD-LLM and of CLAIM (2024 update)."
    checklist = markdown(Table(caption, ["What to add", "TRIPOD-LLM", "CLAIM"], items))
    return "\n".join(["# Methods\n", *text, "## For the authors to supply\n", checklist, *_instructions(run)])


def _listed(parts: Iterable[str]) -> str:
    *most, last = parts
    return f"{', '.join(most)} and {last}" if most else last


def _named(model: Mapping[str, Any]) -> str:
    name = str(model["name"])
    name = Path(name).name if name.startswith(("/", ".", "~")) else name
    return name + (f" (revision {model['revision']})" if model.get("revision") else "")


def _values(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())


def _data(group: Group, run: Run) -> Iterator[str]:
    manifest, questions = run.folder.manifest, group.questions
    settings, measures = manifest["settings"], manifest.get("measures", {})
    dataset, kinds = settings.get("dataset", {}), Counter(_KINDS[kind_of(question)] for question in questions)
    public = dataset.get("name", "file") not in ("file", "labels")
    source = (
        Layout().title(run.labels["dataset"]) + f" ({run.labels['split']} split)" if public else "the authors' data"
    )
    images = len({name for question in questions for name in question.images if name})
    counted = _listed(f"{n:,} {kind}" for kind, n in kinds.items())
    yield f"We evaluated {len(questions):,} questions from {source}: {counted}."
    if images:
        yield f"Distinct images: {images:,}."
    if group.clustered_by != "image":
        yield f"Distinct groups by {group.clustered_by}: {len(set(group.clusters)):,}."
    if findings := Counter(filter(None, (question.finding for question in questions))):
        yield f"Each asks about one finding: {_listed(f'{name} ({n:,})' for name, n in findings.items())}."
        wordings = {question.finding: question.question for question in questions if question.finding}
        yield "The questions read: " + " ".join(f'"{text}"' for text in wordings.values())
        if chosen := {name: dataset[name] for name in ("uncertain", "blank") if dataset.get(name) is not None}:
            yield f"Labels were read with {_values(chosen)}."
    if settings.get("limit"):
        yield f"They are a random sample of at most {settings['limit']:,}, drawn with seed {settings['seed']}."
    left_out = [f"{n:,} that {_LEFT_OUT.get(why, why)}" for why, n in (manifest.get("left_out") or {}).items() if n]
    left_out += [f"{n:,} on images that the prompts were tuned on" for n in [measures.get("overlap_left_out")] if n]
    yield f"We left out {_listed(left_out)}." if left_out else "No question was left out after it was chosen."
    if unscored := sum(not question.references for question in questions):
        yield f"{unscored:,} have no reference, and are in no score."
    if histories := sum(bool(question.context) for question in questions):
        yield f"{histories:,} came with a clinical history."
    if "model" in run.identity and (
        view := {name: own for name, own in run.identity["image"].items() if own is not None}
    ):
        yield f"Images were prepared with {_values(view)}, where max_side is the longest side in pixels."
    if controls := [text for key, text in (("swapped", "images"), ("shuffled", "options")) if run.labels.get(key)]:
        yield f"This run is a control, with shuffled {_listed(controls)}."


def _models(run: Run) -> Iterator[str]:
    manifest, measured = run.folder.manifest, run.folder.metrics
    steps: list[dict[str, Any]] = [
        {key: step.get(key) for key in ("role", "model", "fingerprint", "started", "cached")}
        for own in run.folder.results()
        for step in own["steps"]
    ]
    for setting in (name for name in _ROLES if name in run.identity):
        model, settings, (role, words) = run.identity[setting], manifest["settings"][setting], _ROLES[setting]
        local = f"run locally in {model.get('dtype')}" if settings["backend"] == "local" else "reached through an API"
        yield f"{words} was {_named(model)}, {local}."
        for key, noun in (("model", "model"), ("fingerprint", "system fingerprint")):
            if returned := sorted({str(step[key]) for step in steps if step["role"] == role and step[key]}):
                yield f"Its provider returned the {noun} {_listed(Path(own).name for own in returned)}."
        temperature = settings.get("temperature", 0)
        decoding = {name: model[name] for name in ("max_tokens", "seed", "params") if model.get(name)}
        yield f"It decoded at temperature {temperature}{' (greedy)' * (not temperature)}"
        yield f"with {_values(decoding) or 'its own limits'}."
    if manifest["settings"]["llm"]["backend"] == "same" and any(step["role"] == "llm" for step in steps):
        yield "The same model, without the image, served as the language model."
    if measured.get("n_sampled"):
        yield f"In {measured['n_sampled']:,} calls the provider did not take the temperature, and sampled at its own."
    if times := [float(step["started"]) for step in steps if step["started"]]:
        days = dict.fromkeys(datetime.fromtimestamp(own, UTC).date().isoformat() for own in (min(times), max(times)))
        yield f"The questions were answered {'on' if len(days) == 1 else 'between'} {_listed(days)} (UTC)."
    if cached := sum(bool(step["cached"]) for step in steps):
        yield f"{cached:,} replies came from a cache, and may have been generated earlier."
    tokens = f"{measured['input_tokens']:,} input and {measured['output_tokens']:,} output tokens"
    yield f"The answers took {len(steps):,} calls, {tokens}" + (
        f", and cost {dollars(measured['cost'])}." if measured["cost"] else "."
    )
    if measured["n_truncated"]:
        yield f"{measured['n_truncated']:,} replies were cut at their token limit."


def _method(run: Run) -> Iterator[str]:
    manifest, method = run.folder.manifest, run.identity["method"]
    options = {name: own for name, own in method.items() if name[0] != "_" and isinstance(own, int | float)}
    yield f"The method was {run.labels['method']}" + (f" ({_values(options)})." if options else ".")
    if "temperature" in method:
        yield f"It drew its own samples at temperature {method['temperature'] or 'as above, or 0.7 where that is 0'}."
    if offered := [name for name in method.get("specialists") or () if name not in method.get("without", ())]:
        yield f"It could consult specialists in {_listed(offered)}."
    yield (
        "No model was trained, and no stage was given a question's own reference."
        if run.zero_shot
        else "No model was trained."
    )
    if run.tuning:
        yield f"The prompts were compiled by the optimizer {run.tuning['optimizer']}, with seed {run.tuning['seed']}."
    else:
        yield f"The prompts were those named {run.labels['prompts']}."
    yield from (f"The run is {mark}: it {MEANINGS[mark]}." for mark in run.marks)
    if left_out := run.folder.metrics.get("n_cases_left_out"):
        yield f"{left_out:,} solved cases were withheld from questions of the same image or patient."
    yield f"Each stage's instructions are in the appendix (fingerprint {manifest['prompt_fingerprint']})."
    if sources := {_CONFIDENCE[own] for row in run.rows if (own := row.get("confidence_from"))}:
        yield f"Confidence came from {_listed(sorted(sources))}."


def _scoring(group: Group, run: Run) -> Iterator[str]:
    if judge := run.folder.manifest["judge"]:
        how = _JUDGES.get(judge.get("kind"), "by the language model {}").format(_named(judge))
        yield f"Answers without options were graded from 1 to 4 against the reference, without the image, {how}."
        yield "Accuracy is 100 × (mean grade − 1) / 3."
    for metric in filter(lambda own: own.source, group.metrics.values()):
        yield f"The metric {metric.label} is the authors' own function."
    outcomes = count_outcomes(run.rows)
    counted = ", ".join(f"{outcomes[name]:,} {name}" for name in SHORTFALLS[:3])
    yield f"Of the answers, {counted} and {outcomes['unparsed']:,} could not be parsed. All of these count as wrong."
    if outcomes["unjudged"]:
        yield f"The judge gave no grade to {outcomes['unjudged']:,}, which are left out of its scores."
    yield (
        f"Intervals are 95% t intervals clustered by {group.clustered_by} (the CR2 variance, with Bell and McCaffrey's "
        "degrees of freedom), widened by the Clopper-Pearson bound where nearly all values are equal."
    )
    if any(question.finding for question in group.questions):
        yield _DIAGNOSTIC
    for name in group.leading:
        if estimate := group.estimate(run, name):
            (value, low, high), label = estimate.figures(), group.metrics[name].label
            if estimate.limits and value is None:
                yield f"{label} is between {estimate.limits[0]:.1f} and {estimate.limits[1]:.1f}, as some are unjudged."
            else:
                interval = "" if low is None else f"{low:.3g} to {high:.3g}; "
                yield f"{label} was {value:.3g} ({interval}n = {estimate.n:,})."


def _software(run: Run) -> Iterator[str]:
    manifest = run.folder.manifest
    yield f"We used {_listed(f'{name} {version}' for name, version in manifest['packages'].items())}."
    if commit := manifest.get("commit"):
        yield f"MC-CoT was at commit {commit}."
    yield f"The scoring rules were version {run.rules}, and the run's id is {manifest['id']}."


def _instructions(run: Run) -> Iterator[str]:
    """Worked examples are only counted, since they are patients' data."""
    if prompts := run.folder.manifest.get("prompts"):
        yield "## Appendix: instructions\n"
        for stage, prompt in prompts.items():
            fence = "`" * max([3, *(len(own) + 1 for own in re.findall("`+", prompt["instructions"]))])
            examples = f", with {len(prompt['demos'])} worked examples" * bool(prompt["demos"])
            yield f"{markdown_text(stage)}{examples}:\n\n{fence}text\n{prompt['instructions']}\n{fence}\n"
