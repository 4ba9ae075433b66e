"""Runs from Python."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import dspy
import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra
from PIL import Image

from backends.errors import StopRun
from programs import api
from tests.commands import QUIET, make_questions
from tests.fakes import Failure

IMAGE = Image.new("L", (20, 20), 90)


@pytest.fixture
def words(served):
    return [*served, *make_questions(4), *QUIET]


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


def test_a_loaded_program_recovers_once_its_provider_is_back(provider, served):
    program = api.load(*served, "method=direct", "model.retries=0")
    provider.reply = lambda request: Failure(503)
    with ThreadPoolExecutor(1) as pool:
        errors = [pool.submit(program, IMAGE, f"What is {number}?").exception() for number in range(12)]
    assert all(errors) and any(isinstance(error, StopRun) for error in errors)
    provider.reply = lambda request: "Lung"
    assert program(IMAGE, "And now?").answer == "Lung"


def test_a_loop_over_local_models_frees_the_earlier_weights(tiny_models):
    from transformers import PreTrainedModel

    def loaded():
        gc.collect()
        return {type(own).__name__ for own in gc.get_objects() if issubclass(type(own), PreTrainedModel)}

    words = [*make_questions(1, 1), *QUIET, "method=blind", "model=smolvlm_tiny", "model.max_tokens.answer=2"]
    api.run(*words, "llm=smollm_tiny", "llm.max_tokens.answer=2")
    assert "LlamaForCausalLM" in loaded()
    api.run(*words, "llm=same")
    assert loaded() and "LlamaForCausalLM" not in loaded()
