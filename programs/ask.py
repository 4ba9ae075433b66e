"""Command: answer one question about one image, and show the reasoning."""

import os
import textwrap
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tqdm import tqdm

from backends.errors import UserError
from backends.limits import check_question
from backends.redaction import without_secrets
from backends.steps import Step
from backends.validation import Text
from eval.command import NOTICE, parser, printable, run_command
from eval.config import Config
from eval.files import write_json
from eval.loaders.options import read_options
from eval.loaders.placeholders import tidy_marks
from eval.outputs import input_files, refuse_overwriting
from eval.records import Question, Result, Settings
from eval.settings import compose

if TYPE_CHECKING:
    from eval.analysis.diagnostic.thresholds import Thresholds

_HELP = """Answers one question about one or several images, showing each stage as it finishes. The question may be any
text. An image may be a volume, a film or a slide, all of which is surveyed first.

  mccot ask scan.dcm "Which organ is shown?"
  mccot ask series/ "Is there a nodule?" image.window=lung model=gemini llm=same

  context="..."      the patient's history
  options="CT|MRI"   for multiple choice
  mask=FILE          marks a region of the first image
  threshold=0.8      say "unsure" below this confidence. Or a run, whose surest half sets it
  image.window=lung  or bone, brain, soft_tissue, [centre,width]
  image.frame=3      only this slice or frame
  image.slices=6     only so many slices, or a list such as [40,44]
  image.region=[left,top,width,height] image.magnification=20   of a slide
  cases.path=FILE    solved cases, for method=mccot_cases
  out=FILE           ends in .json or .html"""
_FREE_TEXT = ("context", "options", "mask")
"""These do not go through Hydra."""
_SURVEY = ("survey", "survey_slide")
"""There is one of these steps for each picture of a study, so they are counted and not printed."""


class AskConfig(Config, frozen=True):
    yaml: ClassVar[str] = "ask"

    threshold: float | Text | None


def main() -> bool:
    arguments = parser("programs.ask", _HELP, ("model", "llm", "method", "prompts"))
    arguments.add_argument("image", metavar="IMAGE")
    arguments.add_argument("words", nargs="+", metavar='[IMAGE ...] "QUESTION" [key=value ...]')
    parsed = arguments.parse_args()
    more = list(takewhile(lambda word: os.path.exists(os.path.expanduser(word)), parsed.words[:-1]))
    images = [Path(name).expanduser() for name in (parsed.image, *more)]
    text, *overrides = parsed.words[len(more) :]
    if stray := [word for word in overrides if "=" not in word]:
        missing = f"If {text} is meant as an image, it does not exist. " * (" " not in text and "." in text)
        raise UserError(f"{missing}{stray[0]!r} is not a key=value setting. Put quotes around the whole question.")
    context, options, masks = (
        [word.partition("=")[2] for word in overrides if word.startswith(f"{key}=")] for key in _FREE_TEXT
    )
    overrides = [word for word in overrides if word.partition("=")[0] not in _FREE_TEXT]
    named = {word.partition("=")[0] for word in overrides}
    if "cases.path" in named and not named & {"method", "method._target_"}:
        overrides.append("method=mccot_cases")
    config = compose(AskConfig, overrides)
    out = Path(config.out).expanduser() if config.out else None
    if out and out.suffix.lower() not in (".json", ".html"):
        raise UserError(f"out={out} must end in .json or .html.")
    mask = Path(masks[-1]).expanduser() if masks else None
    refuse_overwriting(out or Path(), files=[*images, *filter(None, [mask]), *input_files(config.resolved)])
    question = _question(images, text, "\n".join(context), "|".join(options), mask)
    threshold = _threshold(config)
    result = ask(question, config, live=threshold is None)
    if not result["error"]:
        _show_answer(result, threshold)
    if out:
        _write(out, result, config.resolved, threshold)
        print(f"Wrote {out}")
    if result["error"]:
        raise UserError(f"The question was not answered: {result['error']}")
    return True


def _question(images: list[Path], text: str, context: str, options: str, mask: Path | None) -> Question:
    from eval.loaders.groups import with_dicom_patients

    text = tidy_marks(text, len(images))
    check_question(text, context)
    (name, *names), (path, *paths) = [image.name for image in images], [str(image.absolute()) for image in images]
    question = Question(
        "1",
        name,
        path,
        text,
        context=context,
        options=read_options(options),
        more_images=tuple(names),
        more_paths=tuple(paths),
        mask=mask.name if mask else None,
        mask_path=str(mask.absolute()) if mask else None,
    )
    return with_dicom_patients([question], None)[0]


def _threshold(config: AskConfig) -> "Thresholds | None":
    if config.threshold is None:
        return None
    if config.confidence == "none":
        raise UserError("threshold= needs a confidence, so it does not go with confidence=none.")
    from eval.analysis.diagnostic.thresholds import open_threshold

    return open_threshold(config.threshold, config.resolved)


def ask(question: Question, config: Config, live: bool) -> Result:
    """With `live`, each stage is printed as it finishes."""
    from eval.runs.runner import answer_one, scan_loader, scans_of
    from programs.build import ready_program

    scans = scan_loader(config.image)
    scans_of(question, scans)  # A file that cannot be read is reported before any model is loaded.
    program = ready_program(config)
    assert program.models
    with tqdm(desc="Looking", unit=" calls", delay=2, leave=False, disable=None) as counter:

        def watch(step: Step) -> None:
            if live and step.stage not in _SURVEY:
                counter.write(_described(vars(step)))
            else:
                counter.update()

        return answer_one(program, program.models, question, scans, watch, config.image)


def _described(step: Mapping[str, Any]) -> str:
    title = f"{step['stage']} ({step['specialist']})" if step["specialist"] else step["stage"]
    marks = ["cut at its token limit"] * step["truncated"] + ["cached"] * step["cached"]
    facts = [step["role"], f"{step['seconds']:.1f} s", *marks, *[step["outcome"]] * (step["outcome"] != "ok")]
    text = f"{step['reply']}\n({step['note']})" if step["note"] else step["reply"]
    return f"{title} [{', '.join(facts)}]\n{textwrap.indent(printable(text), '    ')}\n"


def _show_answer(result: Result, threshold: "Thresholds | None") -> None:
    """The stages of an unsure answer are not shown, since they hold the guess."""
    from backends.imaging.images import describe

    unsure = threshold and threshold.unsure(result)
    if threshold and not unsure:
        print(*(_described(step) for step in result["steps"] if step["stage"] not in _SURVEY), sep="\n")
    if "cases" in result and not unsure:
        print(f"{printable(result['rationale'])}\n")
    for name, details in zip(Question.of(result).images, [result["scan"], *result.get("more_scans", ())], strict=True):
        if how := describe(details or {}):
            print(printable(f"{name}: {how}"))
    shares = {"confidence": result["confidence"], "probability of yes": result.get("probability")}
    facts = ", ".join(f"{name} {share:.2f}" for name, share in shares.items() if share is not None)
    print(f"Answer: {unsure or printable(result['answer']) + f' ({facts})' * bool(facts)}\n{NOTICE}")


def _write(out: Path, result: Result, settings: Settings, threshold: "Thresholds | None") -> None:
    if out.suffix.lower() == ".json":
        unsure = threshold and not result["error"] and threshold.unsure(result)
        withheld = {"answer": "unsure", "unsure": unsure, "guess": result["answer"]} if unsure else {}
        write_json(out, {**result, **withheld, "settings": without_secrets(settings), "notice": NOTICE})
        return
    from eval.page.answers import write_answers

    write_answers([result], [settings], out, threshold)


if __name__ == "__main__":
    run_command(main)
