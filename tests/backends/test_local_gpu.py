"""Local models on a real CUDA GPU. These need no network: `pytest --noconftest tests/backends/test_local_gpu.py`."""

from dataclasses import replace
from functools import cache

import pytest
import torch
import transformers as hf
from PIL import Image

from backends.calls import Call, Turn
from backends.errors import StopRun, UserError
from backends.local.encoders import embed_images, embed_texts, entailment
from backends.local.engine import unload
from tests.local_calls import at_once, by_generate, calls, engine, together
from tests.tiny_current import CURRENT, save_current, small_tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]
_SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
_LLAVA = {"patch_size": 14, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return cache(lambda architecture: save_current(architecture, tmp_path_factory.mktemp(architecture)))


@pytest.fixture(autouse=True)
def empty_card():
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)
    unload()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("architecture", CURRENT)
def test_batches_answer_as_generate_does(tiny, architecture, dtype):
    settings = {"device": "auto", "dtype": dtype, "processor": _LLAVA if architecture == "llava_med" else {}}
    plain, fast = (engine(tiny(architecture), **settings, batching=own).load() for own in ("plain", "auto"))
    assert fast.checkpoint.model.device.type == "cuda"
    # In 16 bits, a random model's later tokens follow the rounding.
    batch = [replace(call, max_tokens=6 if dtype == "float32" else 1) for call in calls(plain.checkpoint.sees)]
    texts = [by_generate(plain.checkpoint, call)[0] for call in batch]
    for batcher in (plain, fast, fast):
        differing = sum(reply.text != text for reply, text in zip(at_once(batcher, batch), texts, strict=True))
        assert differing <= (0 if dtype == "float32" else 2)


@pytest.mark.parametrize("settings", [{"bits": 8}, {"bits": 4}, {"device": "all"}, {"device": "cuda:0"}], ids=str)
def test_rounded_and_placed_models_answer(tiny, settings):
    model = engine(tiny("gemma3"), **{"device": "auto", "dtype": "auto", **settings})
    assert all(reply.output_tokens for reply in together(model, calls(sees=True)))
    assert model.identity["dtype"] == "bfloat16" or not torch.cuda.is_bf16_supported(including_emulation=False)


def test_a_gpu_that_is_not_there_is_refused(tiny):
    with pytest.raises(UserError, match="device=cuda:77"):
        engine(tiny("qwen3"), device="cuda:77")


def allow(more_bytes):
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + more_bytes) / total)


@pytest.mark.parametrize("batching", ["auto", "plain"])
def test_a_batch_that_runs_out_of_memory_is_halved(tiny, batching):
    batcher = engine(tiny("qwen3"), device="cuda", batching=batching).load()
    batch = [Call((Turn("user", f"Case {n}. " + "lung " * 1000),), 12) for n in range(48)]
    expected = [reply.text for reply in at_once(batcher, batch)]
    batcher.release()
    allow(60 * 2**20 if batching == "auto" else 120 * 2**20)
    before = torch.cuda.memory_stats()["num_ooms"]
    assert [reply.text for reply in at_once(batcher, batch)] == expected
    assert torch.cuda.memory_stats()["num_ooms"] > before


def test_weights_that_do_not_fit_get_advice_and_unloading_hands_the_card_back(tmp_path):
    tokenizer = small_tokenizer()
    config = hf.Qwen3Config(**_SIZES | {"intermediate_size": 2**19}, num_key_value_heads=2, vocab_size=len(tokenizer))
    for part in (hf.Qwen3ForCausalLM(config), tokenizer):
        part.save_pretrained(tmp_path)
    before = torch.cuda.memory_reserved()
    allow(2**26)
    with pytest.raises(StopRun, match="does not fit"):
        engine(str(tmp_path), device="cuda").load()
    torch.cuda.set_per_process_memory_fraction(1.0)
    engine(str(tmp_path), device="cuda").reply(calls(False)[0])
    unload()
    assert torch.cuda.memory_reserved() < before + 2**26


def test_the_judge_and_the_encoders_run(tmp_path):
    tokenizer = small_tokenizer()
    config = hf.BertConfig(**_SIZES, vocab_size=len(tokenizer), id2label={0: "neutral", 1: "entailment"})
    config.label2id = {"neutral": 0, "entailment": 1}
    for part in (hf.BertForSequenceClassification(config), tokenizer):
        part.save_pretrained(tmp_path / "text")
    for part in (hf.Dinov2Model(hf.Dinov2Config(**_SIZES)), hf.BitImageProcessor()):
        part.save_pretrained(tmp_path / "images")
    pairs = [("The liver is normal.", "No lesion."), ("Yes", "No")]
    on_cpu = entailment(pairs, str(tmp_path / "text"), None, "cpu", "float32")
    for device in ("cuda", "all"):
        assert entailment(pairs, str(tmp_path / "text"), None, device, "bfloat16") == pytest.approx(on_cpu, abs=0.02)
    assert embed_texts(str(tmp_path / "text"), ["Yes", "No lesion"]).shape == (2, 32)
    assert embed_images(str(tmp_path / "images"), [Image.new("L", (40, 30))]).shape == (1, 64)
