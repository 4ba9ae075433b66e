"""Current architectures, as tiny random models, equal transformers' own `generate` and answer through the command."""

from dataclasses import replace
from functools import cache

import pytest
import yaml
from PIL import Image

from backends.calls import Call, Turn
from backends.local.continuous import ContinuousBatcher
from backends.local.engine import unload
from eval.settings import CONF
from tests.commands import answers, make_questions, run
from tests.local_calls import at_once, by_generate, calls, engine, picture
from tests.tiny_current import CURRENT, save_current

SETTINGS = {
    "qwen3": "llm=qwen3",
    "smollm3": "llm=smollm3",
    "glm": "llm=glm4",
    "qwen2_5_vl": "model=qwen25_vl",
    "qwen3_vl": "model=qwen3_vl",
    "internvl": "model=internvl",
    "gemma3": "model=medgemma",
    "llava_med": "model=llava_med",
    "llava_onevision": "model=hf",
    "pixtral": "model=hf",
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    yield cache(lambda architecture: save_current(architecture, tmp_path_factory.mktemp(architecture)))
    unload()


def shipped(architecture):
    return yaml.safe_load((CONF / f"{SETTINGS[architecture].replace('=', '/')}.yaml").read_text()).get("processor", {})


@pytest.mark.parametrize("architecture", CURRENT)
def test_both_batchers_equal_generate(tiny, architecture):
    settings = {"name": tiny(architecture), "processor": shipped(architecture)}
    plain, fast = (engine(**settings, batching=batching).load() for batching in ("plain", "auto"))
    assert isinstance(fast, ContinuousBatcher) == (architecture != "llava_onevision")
    batch = [replace(call, max_tokens=4) for call in calls(plain.checkpoint.sees, ((0,), (1,), (), (0,)))]
    if plain.checkpoint.sees:
        batch.append(Call((Turn("user", "Is this\n like this?", (picture(0), picture(2)), (8, 18)),), 4))
    texts, confidences = zip(*(by_generate(plain.checkpoint, call) for call in batch), strict=True)
    assert len(set(confidences)) == len(batch)
    for batcher in (plain, fast, fast):  # The last has prefixes and image features from its caches.
        replies = at_once(batcher, batch)
        assert tuple(reply.text for reply in replies) == texts
        assert [reply.confidence for reply in replies] == pytest.approx(confidences, rel=1e-4)


@pytest.mark.parametrize("architecture", CURRENT)
def test_each_answers_through_the_command(tiny, architecture):
    role = SETTINGS[architecture].partition("=")[0]
    other = (
        ["llm=same"] if role == "model" else ["model=hf", f"model.name={tiny('gemma3')}", "model.max_tokens.default=3"]
    )
    words = [SETTINGS[architecture], f"{role}.name={tiny(architecture)}", f"{role}.max_tokens.default=3", *other]
    assert run(*words, "specialists=[radiology]", *make_questions(1, 1))
    (record,) = answers().values()
    assert record["answer"] and record["steps"][-1]["stage"] == "synthesize"


@pytest.mark.parametrize(
    ("architecture", "most"), [("qwen2_5_vl", 1280), ("qwen3_vl", 1024), ("internvl", 5 * 4), ("llava_med", 16)]
)
def test_shipped_settings_bound_the_tokens_of_a_large_scan(tiny, architecture, most):
    model = engine(tiny(architecture), processor=shipped(architecture))
    checkpoint = model.load().checkpoint
    assert model.identity["processor"] == shipped(architecture)
    processor = checkpoint.processor
    (tokens,) = processor(text=[processor.image_token], images=[[Image.new("RGB", (1600, 1600))]])["input_ids"]
    assert 0.9 * most < list(tokens).count(checkpoint.model.config.image_token_id) <= most


def test_only_models_that_never_saw_two_images_get_them_joined(tiny):
    assert [engine(tiny(name)).most_images for name in ("llava_med", "pixtral", "gemma3")] == [1, None, None]
