"""Architectures, as tiny random models, equal transformers' own `generate` and answer through the command."""

from dataclasses import replace
from functools import cache

import pytest
import torch
import transformers
import yaml
from PIL import Image

from backends.calls import Call, Slot, Turn
from backends.local.constrained_decoding import ReplyDecoder
from backends.local.continuous import ContinuousBatcher
from backends.local.embedding import Embedder
from backends.local.engine import unload
from eval.settings import CONF
from tests.commands import answers, make_questions, run
from tests.local_calls import at_once, by_generate, calls, engine, picture
from tests.tiny_current import CURRENT, save_current

pytestmark = pytest.mark.slow
SETTINGS = {
    "qwen3": "llm=qwen3",
    "smollm3": "llm=smollm3",
    "glm": "llm=glm4",
    "qwen2_5_vl": "model=qwen25_vl",
    "qwen3_vl": "model=qwen3_vl",
    "internvl": "model=internvl",
    "gemma3": "model=medgemma",
    "llava": "model=llava",
    "deepseek_vl": "model=deepseek_vl",
    "llava_med": "model=llava_med",
    "llava_onevision": "model=hf",
    "pixtral": "model=hf",
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    yield cache(lambda name: save_current(name, tmp_path_factory.mktemp(name), torch.bfloat16))
    unload()


def preset(architecture):
    return yaml.safe_load((CONF / f"{SETTINGS[architecture].replace('=', '/')}.yaml").read_text())


def shipped(architecture):
    return preset(architecture).get("processor", {})


@pytest.mark.parametrize("architecture", CURRENT)
def test_both_batchers_equal_generate(tiny, architecture, monkeypatch):
    settings = {"name": tiny(architecture), "processor": shipped(architecture)}
    plain, fast = (engine(**settings, batching=batching).load() for batching in ("plain", "auto"))
    monkeypatch.setattr("backends.local.settings._SMALL_BYTES", 0)
    narrow = engine(**settings, batch_size=7).load()
    assert ("WidenedLinear" in str(narrow.checkpoint.model)) == (architecture != "llava_onevision")
    assert isinstance(fast, ContinuousBatcher) == (architecture != "llava_onevision")
    batch = [replace(call, max_tokens=4) for call in calls(plain.checkpoint.sees, ((0,), (1,), (), (0,)))]
    if plain.checkpoint.sees:
        batch.append(Call((Turn("user", "Is this\n like this?", (picture(0), picture(2)), (8, 18)),), 4))
    texts, confidences = zip(*(by_generate(plain.checkpoint, call) for call in batch), strict=True)
    assert len(set(confidences)) == len(batch)
    # The last has prefixes and image features from its caches. The first reads prompts in pieces that split images.
    for batcher, longest_read in ((narrow, 11), (plain, 999), (fast, 999), (fast, 999)):
        monkeypatch.setattr("backends.local.continuous._LONGEST_READ", longest_read)
        replies = at_once(batcher, batch)
        assert tuple(reply.text for reply in replies) == texts
        assert [reply.confidence for reply in replies] == pytest.approx(confidences, rel=1e-4)


@pytest.mark.parametrize("architecture", ["glm", "llava", "llava_med", "deepseek_vl", "qwen2_5_vl"])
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


def test_llava_gets_the_tokens_that_its_own_code_gives_it(tiny):
    checkpoint = engine(tiny("llava"), chat_template=preset("llava")["chat_template"]).load().checkpoint
    turns = Turn("user", "Which organ?", (picture(0),)), Turn("assistant", "the liver"), Turn("user", "Is it normal?")
    before, after = (
        "A chat between a curious user and an artificial intelligence assistant. The assistant gives helpful, detailed,"
        " and polite answers to the user's questions. USER: <image>\nWhich organ? ASSISTANT: the liver</s>USER: Is it"
        " normal? ASSISTANT:"
    ).split("<image>")
    encode = transformers.AutoTokenizer.from_pretrained(tiny("llava")).encode
    right = [*encode(before), *[checkpoint.config.image_token_id] * 16, *encode(after)[1:]]
    assert checkpoint.tensors([Call(turns, 3)])["input_ids"][0].tolist() == right
    assert Embedder(checkpoint).encode(Call(turns, 3)).tokens == right


@pytest.mark.parametrize(("architecture", "prefix"), [("deepseek_vl", " "), ("glm", "\n"), ("qwen3", "")])
def test_a_dictated_label_starts_where_the_template_starts_a_reply(tiny, architecture, prefix, monkeypatch):
    model, openings, start = engine(tiny(architecture)), [], ReplyDecoder.__init__
    monkeypatch.setattr(ReplyDecoder, "__init__", lambda own, *rest: start(own, *rest) or openings.append(own.opening))
    reply = model.reply(Call((Turn("user", "Which organ?"),), 3, form=(Slot("answer", "Answer", max_tokens=2),)))
    assert model.load().checkpoint.tokenizer.decode(openings[0]) == f"{prefix}Answer:"
    assert reply.text.startswith("Answer:")


def test_deepseek_vl_has_its_trained_context_and_does_not_end_at_a_hash_sign(tiny):
    checkpoint = engine(tiny("deepseek_vl"), context=preset("deepseek_vl")["context"]).load().checkpoint
    assert checkpoint.tokenizer.decode([checkpoint.model.generation_config.eos_token_id]) == "#"
    assert checkpoint.end_tokens == {checkpoint.tokenizer.eos_token_id} and checkpoint.context == 4096


def test_only_models_that_never_saw_two_images_get_them_joined(tiny):
    assert [engine(tiny(name)).most_images for name in ("llava_med", "pixtral", "gemma3")] == [1, None, None]
