"""Attention as two matrix products. Few processors choose it, so these tests choose it for them."""

import pytest
import torch
import transformers as hf
from torch.nn.functional import scaled_dot_product_attention

from backends.local import continuous, products
from backends.local.engine import unload
from tests.local_calls import at_once, by_generate, calls, engine
from tests.tiny_models import save_tiny

CPU = torch.device("cpu")


@pytest.fixture
def chosen(monkeypatch):
    for module in (continuous, products):
        monkeypatch.setattr(module, "gains_by_products", lambda *_: True)


@pytest.mark.parametrize("seed", range(10))
def test_it_equals_the_fused_kernel(seed, monkeypatch):
    torch.manual_seed(seed)
    rows, heads, queries, keys, features = torch.randint(1, 20, (5,)).tolist()
    query, key, value = (torch.randn(rows, heads, count, features) for count in (queries, keys, keys))
    mask = torch.zeros(rows, 1, 1, keys).masked_fill(
        torch.arange(keys) > torch.randint(keys, (rows, 1, 1, 1)), -torch.inf
    )
    options = {"attn_mask": mask if seed % 3 else None, "scale": 0.3 if seed % 2 else None}
    right = scaled_dot_product_attention(query, key, value, **options)
    assert torch.allclose(products.by_products(query, key, value, **options), right, atol=1e-5)
    monkeypatch.setattr(products, "_MOST_SCORES", 0)
    assert torch.equal(products.by_products(query, key, value, **options), right)


def test_a_batch_still_equals_generate(tmp_path, chosen):
    save_tiny("llava", tmp_path)
    plain, fast = (engine(str(tmp_path), batching=batching).load() for batching in ("plain", "auto"))
    batch = calls(sees=True)
    texts, confidences = zip(*(by_generate(plain.checkpoint, call) for call in batch), strict=True)
    replies = at_once(fast, batch)
    unload()
    assert tuple(reply.text for reply in replies) == texts
    assert [reply.confidence for reply in replies] == pytest.approx(confidences, rel=1e-4)


@pytest.mark.parametrize("padded", [False, True])
def test_a_tower_still_ignores_an_images_padding(padded, chosen):
    torch.manual_seed(0)
    small = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = hf.Idefics3Config(vision_config={**small, "image_size": 32, "patch_size": 8}, text_config=small)
    model = hf.Idefics3Model(config).eval()
    pixels, shown = torch.randn(1, 3, 32, 32), torch.ones(1, 4, 4, dtype=torch.bool)
    shown[:, 2:] = not padded
    right = model.vision_model(pixels, shown).last_hidden_state
    products.speed_up_tower(model)
    assert model.vision_model.config._attn_implementation == "mccot_products"
    assert torch.allclose(model.vision_model(pixels, shown).last_hidden_state, right, atol=1e-5)


def test_it_is_chosen_only_where_it_is_faster_and_harmless(monkeypatch):
    features = {"avx512_bf16": True, "sse4a": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    as_smolvlm_stores_it = hf.Idefics3VisionConfig(model_type="idefics3")
    assert products.gains_by_products(as_smolvlm_stores_it, torch.bfloat16, CPU)
    assert not products.gains_by_products(hf.Qwen2Config(), torch.bfloat16, CPU)
    assert not products.gains_by_products(hf.LlamaConfig(), torch.float32, CPU)
    assert not products.gains_by_products(hf.LlamaConfig(), torch.bfloat16, torch.device("cuda"))
    for lacking in ("avx512_bf16", "sse4a"):
        features[lacking] = False
        assert not products.gains_by_products(hf.LlamaConfig(), torch.bfloat16, CPU)
        features[lacking] = True
