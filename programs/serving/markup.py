"""The page's own HTML. Whatever came from a person, a file or a model goes through `_text`."""

import html
from collections.abc import Sequence

from backends.imaging.images import Scan, describe
from backends.prompting.message_images import joined
from backends.steps import Step
from eval.command import NOTICE
from eval.records import Question
from programs.serving.service import Attempt, Service

_ROLES = {"llm": "text model", "mllm": "vision model"}
_TEMPLATE_SIGNS = {ord(sign): f"&#{ord(sign)};" for sign in "${}`\\"}


def _text(value: object) -> str:
    """Gradio puts HTML through two template languages, so their signs are escaped as well."""
    return html.escape(str(value)).translate(_TEMPLATE_SIGNS)


def header(service: Service) -> str:
    names = {_ROLES[role]: model.engine.identity["name"] for role, model in sorted(service.models.by_role.items())}
    models = "; ".join(f"{role}: {name.rstrip('/').rpartition('/')[2]}" for role, name in names.items())
    kept = "The models' replies stay in the server's cache." if service.config.cache else "It keeps no answers."
    destinations = " ".join(service.destinations).replace("this machine", "this page's server")
    return (
        f'<h1>MC-CoT <span class="notice">{NOTICE}</span></h1>'
        f'<p class="facts">{_text(destinations)} The server deletes an upload when you replace it or close the page. '
        f"{kept} Models get pixels and no DICOM tag, but text burnt into an image goes with it. ({_text(models)})</p>"
    )


def problem(message: str) -> str:
    return f'<p class="problem" role="alert">{_text(message)}</p>'


def preview(names: Sequence[str], scans: Sequence[Scan], most_images: int | None, window_chosen: bool) -> str:
    urls = [url for scan in scans for url in scan.urls]
    lines = []
    for name, scan in zip(names, scans, strict=True):
        said = describe({**scan.details, "warnings": ()})
        if window_chosen and not scan.details["window"]:
            said = "; ".join(filter(None, [said, "a colour or 8-bit picture takes no window"]))
        lines.append(f'<p class="facts"><b>{_text(name)}</b> {_text(said)}</p>')
        lines += map(problem, scan.details.get("warnings", ()))
    if most_images and len(urls) > most_images:
        lines.append(f'<p class="facts">The model cannot take {len(urls)} images, so it gets them joined.</p>')
        urls = [joined(tuple(scan.urls for scan in scans))]
    pictures = "".join(f'<img src="{url}" alt="Image {n} that the model sees">' for n, url in enumerate(urls, 1))
    return f'<div class="pictures{" several" * (len(urls) > 1)}">{pictures}</div>{"".join(lines)}'


def answers(asked: str, attempts: Sequence[Attempt]) -> str:
    columns = "".join(_column(attempt) for attempt in attempts)
    return f'<p class="asked">{_text(asked)}</p><div class="attempts">{columns}</div>'


def _column(attempt: Attempt) -> str:
    result = attempt.result
    if result is None:
        lead = '<p class="working" role="status">Working…</p>'
    elif result["error"]:
        lead = problem(f"Not answered: {result['error']}")
    else:
        confidence = "" if result["confidence"] is None else f", confidence {result['confidence']:.2f}"
        answer, option = result["answer"], Question.of(result).options.get(result["answer"])
        lead = f'<p class="answer">{_text(f"{answer}. {option}" if option else answer)}</p>'
        lead += f'<p class="facts">{result["seconds"]:.1f} s{confidence}</p>'
    stages = "".join(map(_stage, list(attempt.steps)))
    return f'<section class="attempt"><h2>{_text(attempt.method)}</h2>{lead}<ol>{stages}</ol></section>'


def _stage(step: Step) -> str:
    title = f"{step.stage} ({step.specialist})" if step.specialist else step.stage
    marks = {
        _ROLES.get(step.role, step.role): True,
        "cached" if step.cached else f"{step.seconds:.1f} s": True,
        "cut at its token limit": step.truncated,
        step.outcome: step.outcome != "ok",
        step.note or "": step.note,
    }
    facts = ", ".join(mark for mark, holds in marks.items() if holds)
    return (
        f'<li class="stage"><h3>{_text(title)} <span class="facts">{_text(facts)}</span></h3>'
        f'<p class="reply">{_text(step.reply)}</p>'
        f'<details><summary>Prompt</summary><p class="reply">{_text(step.prompt)}</p></details></li>'
    )
