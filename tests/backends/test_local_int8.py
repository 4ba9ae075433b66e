"""Language models that multiply in 8 bits on the CPU."""

import pytest
import torch

from backends.calls import Call, Turn
from backends.errors import StopRun, UserError
from backends.local.continuous import ContinuousBatcher
from backends.local.engine import unload
from backends.local.int8 import Int8Linear, check_usable
from tests.local_calls import at_once, by_generate, calls, engine
from tests.tiny_current import save_current

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="int8 needs an x86 processor"
)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    yield save_current("gemma3", tmp_path_factory.mktemp("gemma3"))
    unload()


@pytest.mark.parametrize("seed", range(12))
def test_a_token_is_rounded_closely_and_whatever_its_neighbours_hold(seed):
    torch.manual_seed(seed)
    width, height = torch.randint(8, 700, (2,)).tolist()
    dtype = (torch.float32, torch.bfloat16)[seed % 2]
    linear = torch.nn.Linear(width, height, bias=seed % 3 == 0, dtype=dtype).requires_grad_(False)
    linear.weight[0] = 0
    inputs = (torch.randn(2, 3, width) * torch.logspace(-1, 4, 6).view(2, 3, 1)).to(dtype)
    rounded = Int8Linear(linear)
    found, right = rounded(inputs), linear(inputs)
    assert found.dtype == dtype and ((found - right).norm(dim=-1) < 0.03 * right.norm(dim=-1)).all()
    assert torch.allclose(rounded(inputs[0, :1]), found[0, :1], rtol=1e-2 if seed % 2 else 1e-5, atol=1e-6)


def test_one_large_feature_does_not_drown_the_others():
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(256, 64, bias=False).requires_grad_(False), torch.randn(8, 256)
    inputs[:, 5], linear.weight[:, 5] = 100, 0
    assert (Int8Linear(linear)(inputs) - linear(inputs)).norm() < 0.1 * linear(inputs).norm()


def test_zeros_stay_zeros_and_a_nan_is_not_rounded_away():
    found = Int8Linear(torch.nn.Linear(64, 4, bias=False))(torch.tensor([[0.0] * 64, [1.0] * 63 + [torch.nan]]))
    assert not found[0].any() and found[1].isnan().all()


def test_the_language_model_alone_is_rounded_and_has_its_own_replies(tiny):
    rounded = engine(tiny, int8=True)
    batcher = rounded.load()
    names = [name for name, own in batcher.checkpoint.model.named_modules() if isinstance(own, Int8Linear)]
    assert len(names) == 2 * 7 and all("language_model" in name for name in names)
    assert rounded.identity["int8"] is True and "int8" not in engine(tiny).identity
    call, reference = calls(sees=True)[0], engine(tiny, int8=True, batching="plain").load().checkpoint
    assert isinstance(batcher, ContinuousBatcher)
    assert at_once(batcher, [call])[0].text == by_generate(reference, call)[0]


def test_a_real_model_still_knows_the_answer():
    model = engine("HuggingFaceTB/SmolLM2-135M-Instruct", int8=True)
    assert "Paris" in model.reply(Call((Turn("user", "What is the capital of France?"),), 10)).text


def test_where_it_cannot_work_the_cause_is_named(tiny, monkeypatch):
    with pytest.raises(StopRun, match="not rounded yet"):
        engine(tiny, int8=True, bits=4).load()
    with pytest.raises(UserError, match="use bits=8"):
        check_usable("cuda:1", rounded_already=False)
    for stand_in in (None, lambda inputs, *_: torch.zeros(len(inputs), 16)):
        monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", stand_in)
        with pytest.raises(UserError, match="oneDNN's operators"):
            check_usable("cpu", rounded_already=False)
