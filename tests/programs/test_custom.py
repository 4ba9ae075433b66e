"""Users' own methods."""

import sys
import textwrap
from functools import partial
from pathlib import Path
from types import ModuleType

import dspy
import numpy as np
import pytest
from PIL import Image, ImageFilter

from eval.config import Config
from eval.settings import compose
from optimize.api import optimize
from programs import api
from programs.baselines.direct import Direct
from programs.build import recipe_of
from programs.custom.identity import identity_of
from programs.custom.sources import sources_of
from tests.commands import QUIET, answers, make_questions, run
from tests.fakes import cut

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
    before, after = (identity_of(defined(source)()).code for source in (MINE, MINE.replace(old, new)))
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
    before = identity_of(method)
    method(None, "?")
    assert (identity_of(method).state, identity_of(method).code) == (before.state, before.code)
    assert identity_of(make("b")).state != before.state
    assert identity_of(partial(method, question="a")).state != identity_of(partial(method, question="b")).state


@pytest.mark.parametrize(
    "one, other",
    [
        (str.lower, str.upper),
        ("Look: {}".format, "See: {}".format),
        (ImageFilter.GaussianBlur(1), ImageFilter.GaussianBlur(5)),
        (IMAGE, IMAGE.rotate(45)),
    ],
)
def test_a_librarys_object_sets_two_instances_apart(one, other):
    def state(value):
        method = defined(MINE)()
        method.change = value
        return identity_of(method).state

    assert state(one) == state(one) != state(other)


def test_a_function_may_make_predictors_use_threads_and_build_on_a_shipped_method(provider, served):
    direct, provider.reply = Direct(), lambda request: "B"

    def method(image, question, context):
        first = direct(image, question).answer
        jobs = [
            (dspy.Predict("question, draft -> answer"), {"question": question, "draft": own})
            for own in (first, context)
        ]
        return dspy.Parallel(disable_progress_bar=True)(jobs)[1]

    prediction = api.load(*served, method=method)(IMAGE, "What?", "Cough", options=["CT", "MRI"])
    assert [(step.stage, step.role) for step in prediction.steps] == [("direct", "mllm"), *[("answer", "llm")] * 2]
    assert all("B. MRI" in step.prompt for step in prediction.steps) and prediction.answer == "B"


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
    chosen = ["prompts=file", f"prompts.path={tuned.path}", "keep_tuned_on=true"]
    assert api.run(*words, *chosen, method=method).metrics["exact"] == 100


@pytest.mark.parametrize("change", [str.lower, "Look: {}".format, lambda question: question])
def test_options_and_history_survive_a_change_to_the_question(provider, served, change):
    look = dspy.Predict("image, query -> answer")
    provider.reply = lambda request: "B"
    program = api.load(*served, method=lambda image, question: look(image=image, query=change(question)))
    (step,) = program(IMAGE, "Which kind?", "Smoker", options=["CT", "MRI"]).steps
    assert step.prompt.lower().count("patient history: smoker\noptions:\na. ct\nb. mri") == 1


def test_a_method_that_drops_the_options_is_told_so(served):
    look = dspy.Predict("image, question -> answer")
    program = api.load(*served, method=lambda image, question: look(image=image, question=question.splitlines()[0]))
    with pytest.raises(api.UserError, match="No model was shown the options"):
        program(IMAGE, "Which kind?", options=["Ultrasound", "MRI"])


def test_one_image_is_a_list_of_one_and_a_cut_reply_is_finished_under_any_name(provider, served):
    look = dspy.Predict("image, question -> reply")
    provider.reply = lambda request: "Spleen" if "Unfinished" in request.prompt else cut("Perhaps the liver, or")

    def method(image, question):
        (only,) = image.each()
        assert only.to_pil().size == image.to_pil().size == IMAGE.size
        return look(image=only, question=question).reply.upper()

    assert api.load(*served, method=method)(IMAGE, "Which organ?").answer == "Spleen"


@pytest.mark.parametrize("name", ["stage", "label", "lm", "history", "train", "note", "tidied"])
def test_any_attribute_tells_two_instances_apart(name):
    source = """
import dspy
class X(dspy.Module):
    def __init__(self, name, value):
        self.tidied, self.calls = "x", 0
        setattr(self, name, value)
    def set_note(self, note):
        self.note = note
    def forward(self, image, question):
        self.calls += 1
        self.tidied = self.tidied.upper()
        prediction = dspy.Prediction(answer="")
        prediction.label = ""
        return prediction
"""
    one, same, other = (defined(source)(name, value) for value in "aab")
    before = identity_of(one).state
    one.forward(None, "?")
    assert identity_of(one).state == before == identity_of(same).state != identity_of(other).state


def test_a_global_that_the_method_does_not_read_is_no_edit():
    before, after = (identity_of(defined(f"{MINE}\nanswer = look = {value}")()) for value in (1, 2))
    assert (before.code, before.state) == (after.code, after.state)


def test_an_edited_prompt_file_gives_new_answers(provider, words, write_mine):
    write_mine(
        """
        from pathlib import Path
        import dspy
        look = dspy.Predict("image, question -> answer")
        def method(image, question):
            with open("calls.log", "a") as log:
                log.write(Path("calls.log").read_text()[:1] + "x")
            return look(image=image, question=(Path(__file__).parent / "style.txt").read_text() + question)
        """
    )
    provider.reply = lambda request: request.question.split()[0]
    for style, calls in [("Brief ", 4), ("Brief ", 4), ("Long ", 8)]:
        Path("style.txt").write_text(style)
        assert run(*words, "method=mine.method", "cache=false")
        assert {own["answer"] for own in answers().values()} == {style.strip()} and len(provider.requests) == calls


def test_a_limit_for_a_stage_that_nothing_has_is_refused(served):
    with pytest.raises(api.UserError, match="Did you mean synthesize"):
        api.load(*served, "+llm.max_tokens.synthesise=9")


def test_further_outputs_are_stored(words):
    def method(image, question):
        return dspy.Prediction(answer="a", rounds_used=np.int64(2), steps=["look"], crop=image, confidence=90)

    done = api.run(*words, method=method)
    record = answers(done.path)["q0"]
    assert record["outputs"] == {"rounds_used": 2, "steps": ["look"], "stated_confidence": 90}
    assert record["confidence"] is None and list(done.frame()["rounds_used"]) == [2] * 4


def test_a_method_gets_the_specialists_and_its_source_is_kept(served, write_mine):
    Path("helper_of_mine.py").write_text("UNUSED = 1\n")
    Path("skin.yaml").write_text("abilities: Tells what a skin lesion is.")
    write_mine("import helper_of_mine\ndef ask(image, question, specialists):\n    return ' '.join(specialists)\n")
    chosen = [*served, "add_specialists=skin.yaml"]
    by_name = api.load(*chosen, "method=mine.ask")
    for program in (by_name, api.load(*chosen, method=sys.modules["mine"].ask)):
        assert program(IMAGE, "What?").answer == "radiology anatomy pathology skin"
    sources = recipe_of(compose(Config, ["method=mine.ask"])).sources
    assert sources == {name: Path(name).read_text() for name in ("mine.py", "helper_of_mine.py")}


def test_of_a_notebook_the_statements_that_make_the_method_are_kept(monkeypatch):
    cells = [
        "import dspy\nimport json\nnames = ['Jane Doe']",
        "class Look(dspy.Signature):\n    question = dspy.InputField()\n    answer = dspy.OutputField()",
        "def ask(image, question): return 'first try'",
        "look = dspy.Predict(Look)\ndef ask(image, question):\n    names = look(question=question)\n    return names",
    ]
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    notebook.In = [*cells, "def broken(:", "run(method=ask)"]
    exec("\n".join(cells), vars(notebook))
    identity = identity_of(notebook.ask)
    source = sources_of(identity.definitions)["notebook.py"]
    assert identity_of(defined(source, "ask")).code == identity.code
    assert not any(text in source for text in ("Jane", "json", "first try", "run("))
