"""Command: answer one question about one image, and show the reasoning."""

import tempfile
import textwrap
from pathlib import Path

from backends.errors import UserError
from backends.limits import check_question
from backends.steps import Step
from eval.command import NOTICE, parser, printable, run_command
from eval.config import Config
from eval.files import write_json
from eval.outputs import input_files, refuse_overwriting
from eval.records import Question, Result, Settings
from eval.settings import compose

_HELP = """Answers one question about an image, showing each stage as it finishes. The question may be any text.

  context="..."      the patient's history
  image.window=lung  or bone, brain, soft_tissue, [centre,width]
  image.frame=3      for a file of several frames (default: the middle one)
  out=FILE           ends in .json or .html
and model=, llm=, method= and prompts= as for programs.run."""


def main() -> bool:
    arguments = parser("programs.ask", _HELP)
    arguments.add_argument("image", metavar="IMAGE")
    arguments.add_argument("question", metavar="QUESTION")
    arguments.add_argument("overrides", nargs="*", metavar="key=value")
    parsed = arguments.parse_args()
    if stray := [word for word in parsed.overrides if "=" not in word]:
        raise UserError(f"{stray[0]!r} is not a key=value setting. Put quotes around the whole question.")
    # The history is free text, so it does not go through Hydra.
    context = "\n".join(word.removeprefix("context=") for word in parsed.overrides if word.startswith("context="))
    settings = compose("ask", [word for word in parsed.overrides if not word.startswith("context=")])
    out = Path(settings["out"]).expanduser() if settings["out"] else None
    if out and out.suffix.lower() not in (".json", ".html"):
        raise UserError(f"out={out} must end in .json or .html.")
    check_question(parsed.question, context)
    image = Path(parsed.image).expanduser()
    refuse_overwriting(out or Path(), files=[image, *input_files(settings)])
    result = ask(Question("1", image.name, str(image.absolute()), parsed.question, context=context), settings)
    if not result["error"]:
        confidence = "" if result["confidence"] is None else f" (confidence {result['confidence']:.2f})"
        print(f"Answer: {printable(result['answer'])}{confidence}\n{NOTICE}")
    if out:
        _write(out, result, settings)
        print(f"Wrote {out}")
    if result["error"]:
        raise UserError(f"The question was not answered: {result['error']}")
    return True


def ask(question: Question, settings: Settings) -> Result:
    from eval.runs.runner import answer_one, scan_loader
    from programs.build import ready_program

    scans = scan_loader(Config.of(settings).image)
    details = scans(question.path).details
    program = ready_program(settings)
    if question.context and not program.reads_context:
        raise UserError(
            f"method={settings['choices']['method']} does not read a context. Leave it out, or choose method=mccot."
        )
    print(
        f"{printable(question.image)}: frame {details['frame']} of {details['frames']}, window: {details['window']}\n"
    )
    assert program.models
    return answer_one(program, program.models, question, scans, _show)


def _show(step: Step) -> None:
    title = f"{step.stage} ({step.specialist})" if step.specialist else step.stage
    marks = (
        ["cut at its token limit"] * step.truncated + ["cached"] * step.cached + [step.outcome] * (step.outcome != "ok")
    )
    facts = ", ".join([step.role, f"{step.seconds:.1f} s", *marks])
    print(f"{title} [{facts}]\n{textwrap.indent(printable(step.reply), '    ')}\n")


def _write(out: Path, result: Result, settings: Settings) -> None:
    if out.suffix.lower() == ".json":
        write_json(out, {**result, "settings": settings, "notice": NOTICE})
        return
    from eval.report import write_report
    from eval.runs.scoring import score_run
    from eval.runs.store import RunFolder

    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(scratch)
        labels = {name: settings["choices"][name] for name in ("method", "prompts", "model", "llm")}
        labels |= {"dataset": Question.of(result).image, "split": None, "swapped": False}
        folder.begin({}, settings=settings, labels=labels, imported=False, question_ids=[result["id"]])
        folder.answers.append(result)
        score_run(folder, None)
        write_report([scratch], out)


if __name__ == "__main__":
    run_command(main)
