"""Writes scored run folders with chosen answers and grades, in a few milliseconds and with no model."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from backends.imaging.images import View
from backends.steps import Step
from eval.config import RunConfig
from eval.files import write_lines
from eval.grading.answer import Answer, needs_judge
from eval.grading.metrics import METRICS, suited
from eval.questions import Question
from eval.runs.runner import blank_result, scan_loader
from eval.runs.scoring import score_line, score_run
from eval.runs.store import RunFolder
from eval.settings import compose


@cache
def settings():
    return compose(RunConfig, ["dataset=file", "dataset.path=questions.csv", "judge=none"]).resolved


def paint(name, seed, size=(32, 24)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, size[::-1], dtype=np.uint8)).save(name)


def questions(count=12, images=6, folder="scans", seed=0, **fields):
    """A field that is a function gets the question's number."""
    for number in range(images):
        paint(f"{folder}/{number}.png", seed + number)
    return [
        Question(
            **{
                "id": f"q{n}",
                "image": f"{n % images}.png",
                "path": str(Path(f"{folder}/{n % images}.png").absolute()),
                "question": f"What is number {n}?",
                "reference": f"truth{n}",
                **{name: value(n) if callable(value) else value for name, value in fields.items()},
            }
        )
        for n in range(count)
    ]


def typeset(body, times=1):
    """Compiles an article with this body, and returns the last log."""
    source = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}%s\end{document}"
    Path("paper.tex").write_text(source % body, encoding="utf-8")
    for _ in range(times):
        done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, input=b"", timeout=120)
        log = done.stdout.decode(errors="replace")
        assert done.returncode == 0 and "Float too large" not in log, log[-1500:]
    return log


def step(stage="answer", role="mllm", **fields):
    prompt = "[image]\nLook." if role == "mllm" else "Think."
    return vars(Step(stage, None, role, **{"prompt": prompt, "reply": "Seen.", "cost": 0.5, **fields}))


def scored(name, asked, right=(), *, grades=None, results=None, labels=None, identity=None, **manifest):
    """`right` holds the numbers of the right answers, or their count. `results` changes the results, by number.

    With `grades`, a judge gave 4 to the right answers and 1 to the others, but for the grades named there.
    """
    right, scans = range(right) if isinstance(right, int) else right, scan_loader(View())
    lines = [
        {
            **blank_result(question),
            "answer": question.reference if n in right else "something else",
            "scan": scans(question.path).details,
            "more_scans": [scans(path).details for path in question.more_paths],
            "steps": [step()],
            **(results or {}).get(n, {}),
        }
        for n, question in enumerate(asked)
    ]
    folder = RunFolder(name)
    folder.path.mkdir(parents=True, exist_ok=True)
    own = {"method": name, "prompts": "paper", "model": "eye", "llm": None, "dataset": "scans", "split": None}
    folder.begin(
        identity or {"method": {"_target_": (labels or {}).get("method", name)}},
        **{"settings": settings(), "imported": False, **manifest},
        labels={**own, "swapped": False, **(labels or {})},
        question_ids=[question.id for question in asked],
    )
    write_lines(folder.answers.file, lines)
    score_run(folder, None)
    if grades is not None:
        scores = list(folder.scores_by_id().values())
        for n, score in enumerate(scores):
            if needs_judge(asked[n]):
                grade = 1 if lines[n]["error"] else grades.get(n, 4 if n in right else 1)
                answer = Answer(asked[n], score["scored_answer"], None, grade, True, error=lines[n]["error"])
                score.update(score_line(answer, suited(METRICS, asked)), verdict=f"Verdict {grade}")
        write_lines(folder.scores.file, scores)
        folder.update(judge={"name": "arbiter"})
    return name
