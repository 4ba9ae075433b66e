"""Runs from Python, and users' own methods."""

import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dspy
import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra
from PIL import Image

from backends.errors import StopRun
from optimize.api import optimize
from programs import api
from programs.baselines.direct import Direct
from programs.custom.code import makeup_of
from tests.commands import QUIET, answers, make_questions, run
from tests.fakes import Failure

MINE = """
import dspy
SUFFIX = "!"
def shout(text):
    return text.upper() + SUFFIX
class X(dspy.Module):
    def __init__(self, times: int = 1):
        self.look = dspy.Predict("image, question -> answer")
        self.asked = []
    def forward(self, image, question):
        self.asked.append(question)
        return shout(self.look(image=image, question=question).answer)
"""
IMAGE = Image.new("L", (20, 20), 90)


@pytest.fixture
def words(served):
    return [*served, *make_questions(4), *QUIET]


@pytest.fixture
def write_mine(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        sys.modules.pop("mine", None)
        Path("mine.py").write_text(textwrap.dedent(source))

    yield write
    sys.modules.pop("mine", None)


def defined(source, name="X"):
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return scope[name]


def test_runs_are_objects_and_leave_the_caller_alone(provider, words, capsys):
    provider.reply = lambda request: "truth0"
    predictor, argv = dspy.Predict("image, question -> answer"), list(sys.argv)
    with hydra.initialize(version_base=None), dspy.context(lm="the caller's"):
        own_hydra = GlobalHydra.instance().hydra
        direct, mine = api.run(*words, "method=direct"), api.run(*words, method=predictor)
        assert GlobalHydra.instance().hydra is own_hydra and dspy.settings.lm == "the caller's" and sys.argv == argv
    assert mine.metrics["exact"] == 25 and list(mine.frame()["exact"]) == [100, 0, 0, 0]
    assert {"id", "question", "reference", "answer", "f1"} <= set(mine.frame())
    assert all(request.images and request.model == "model" for request in provider.requests)
    assert set(api.compare(direct, mine)["delta"]) == {0} and "-Predict-" in mine.path.name
    assert api.run(*words, "cache=false", method=predictor).path == mine.path and len(provider.requests) == 8
    assert not capsys.readouterr().out
    api.run(*words, "limit=2", "method=direct")
    with pytest.raises(api.UserError, match="has been run again"):
        api.compare(direct, mine)


@pytest.mark.parametrize(
    "word, message",
    [
        ("method.samples=two", "method.samples must be a whole number, not 'two'"),
        ("method.threshold=-1", "method.threshold must be a number from 0 up"),
        ("+method.sample=2", "no setting method.sample"),
        ("method=nowhere.X", "nowhere.X cannot be imported"),
    ],
)
def test_a_wrong_setting_raises(word, message):
    with pytest.raises(api.UserError, match=message):
        api.run("method=mccot_adaptive", word)


def test_own_method_on_the_command_line_has_its_name_and_refuses_edits(provider, words, write_mine):
    write_mine(MINE)
    assert run(*words, "method._target_=mine.X", "out=null")
    (folder,) = Path("runs").iterdir()
    assert "-X-" in folder.name and [step["stage"] for step in answers(folder)["q0"]["steps"]] == ["look"]
    write_mine("# A comment.\n\n" + MINE)
    assert run(*words, "method=mine.X", "out=null", "cache=false") and len(provider.requests) == 4
    write_mine(MINE.replace("upper", "lower"))
    with pytest.raises(api.UserError, match="the code of the method X: shout"):
        run(*words, "method=mine.X", "out=null")
    with pytest.raises(api.UserError, match="method.times must be a whole number"):
        run(*words, "method=mine.X", "+method.times=two")


@pytest.mark.parametrize(
    "old, new, name",
    [('"!"', '"?"', "SUFFIX"), ("shout(self", "str(self", "X.forward"), ("times: int = 1", "times=2", "X.__init__")],
)
def test_an_edit_is_named(old, new, name):
    before, after = (makeup_of(defined(source)()).code for source in (MINE, MINE.replace(old, new)))
    assert before[name] != after[name]


def test_what_a_method_counts_is_no_edit_and_what_it_is_given_is_another_method():
    source = """
seen, tally, total = [], {"n": 0}, 0
def make(prefix):
    calls = 0
    def answer(image, question):
        global total
        nonlocal calls
        seen.append(question); tally["n"] += 1; total += 1; calls += 1
        return prefix
    return answer
"""
    make = defined(source, "make")
    method = make("a")
    before = makeup_of(method)
    method(None, "?")
    assert makeup_of(method) == before and makeup_of(make("b")).state != before.state
    assert makeup_of(partial(method, question="a")).state != makeup_of(partial(method, question="b")).state


def test_a_function_may_make_predictors_use_threads_and_build_on_a_shipped_method(provider, served):
    direct = Direct()

    def method(image, question, context):
        first = direct(image, question).answer
        jobs = [
            (dspy.Predict("question, draft -> answer"), {"question": question, "draft": own})
            for own in (first, context)
        ]
        return dspy.Parallel(disable_progress_bar=True)(jobs)[1]

    prediction = api.load(*served, method=method)(IMAGE, "What?", "Cough", options=["CT", "MRI"])
    assert [(step.stage, step.role) for step in prediction.steps] == [("direct", "mllm"), *[("answer", "llm")] * 2]
    assert all("B. MRI" in step.prompt for step in prediction.steps) and prediction.answer.startswith("Filler")


def test_a_method_that_cannot_be_recorded_or_called_is_refused(served):
    bound = dspy.Predict("question -> answer")
    bound.lm = dspy.LM("hosted_vllm/other", api_base="http://127.0.0.1:9")
    for method, message in [(bound, "model of its own"), (lambda picture, text: "", "takes: picture, text")]:
        with pytest.raises(api.UserError, match=message):
            api.load(*served, method=method)


def test_failures_of_a_method_are_counted(words):
    def flaky(image, question):
        return {"0": None, "1": 0, "2": False}[question[-2]]

    frame = api.run(*words, method=flaky).frame()
    assert list(frame["answer"]) == ["", "0", "No", ""]
    assert "no `answer`" in frame["error"][0] and frame["error"][3] == "KeyError: '3'"


@pytest.mark.parametrize("optimizer", ["bootstrap", "gepa"])
def test_own_prompts_are_compiled_and_the_object_stays_as_it_is(provider, words, optimizer):
    def reply(request):
        if request.model == "llm":
            return "Say the truth."
        taught = "Say the truth." in request.prompt or len(request.body["messages"]) > 1
        lucky = optimizer == "bootstrap" and request.question[-2] in "01"
        return f"truth{request.question[-2]}" if taught or lucky else "nothing"

    provider.reply, method = reply, defined(MINE)()
    words = [*words, *make_questions(8, 8)][: len(words)]
    tuned = optimize(
        *words, f"optimizer={optimizer}", "optimizer.budget=20", "choose_share=0.25", "seed=1", method=method
    )
    assert tuned.improved and list(tuned.stages) == ["look"]
    assert not method.look.demos and "truth" not in method.look.signature.instructions
    assert api.run(*words, "prompts=file", f"prompts.path={tuned.path}", method=method).metrics["exact"] == 100


def test_a_loaded_program_recovers_once_its_provider_is_back(provider, served):
    program = api.load(*served, "method=direct", "model.retries=0")
    provider.reply = lambda request: Failure(503)
    with ThreadPoolExecutor(1) as pool:
        errors = [pool.submit(program, IMAGE, f"What is {number}?").exception() for number in range(12)]
    assert all(errors) and any(isinstance(error, StopRun) for error in errors)
    provider.reply = lambda request: "Lung"
    assert program(IMAGE, "And now?").answer == "Lung"
