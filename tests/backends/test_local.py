"""Local models: batching changes no output, and its failures stay small."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from backends.calls import Call, Picture, Slot, Turn
from backends.errors import CallFailed, PromptTooLong
from backends.local.continuous import ContinuousBatcher
from backends.local.devices import choose_precision
from backends.local.engine import unload
from backends.local.widening import WidenedLinear
from tests.commands import answers, finish, metrics, start
from tests.local_calls import by_generate, calls, engine, picture, together
from tests.tiny_current import save_current

pytestmark = pytest.mark.slow
SMOLVLM = {
    "name": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "processor": {"do_image_splitting": False, "size": {"longest_edge": 512}},
}
FORM = (
    Slot("why", "Why", max_tokens=4),
    Slot("task", "Anatomy", "optional", 3),
    Slot("sure", "Sure", "choice", choices=("Yes", "No")),
)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    yield {"llava": save_current("llava", tmp_path_factory.mktemp("llava"))}
    unload()


def test_a_real_model_equals_generate_in_batches_on_16_bit_weights_and_with_unfused_attention(monkeypatch):
    monkeypatch.setattr("backends.local.continuous.is_faster_unfused", lambda *_: True)
    monkeypatch.setattr("backends.local.settings._SMALL_BYTES", 0)
    checkpoint, batched = engine(**SMOLVLM, batching="plain").load().checkpoint, engine(**SMOLVLM)
    batch = calls(True, ((0,), ()))
    assert [reply.text for reply in together(batched, batch)] == [by_generate(checkpoint, call)[0] for call in batch]
    assert isinstance(batched.load(), ContinuousBatcher)
    assert isinstance(batched.load().checkpoint.model.lm_head, WidenedLinear)


def test_forms_are_filled_alike_by_both_batchers(tiny):
    batch = [Call(call.turns, 9, form=FORM) for call in calls(sees=True)]
    alone = [engine(tiny["llava"], batching="plain", batch_size=1).reply(call).values for call in batch]
    assert [reply.values for reply in together(engine(tiny["llava"]), batch)] == alone
    assert all(values["sure"] in ("Yes", "No") and values["why"] for values in alone)


def test_an_image_is_encoded_once(tiny):
    model = engine(tiny["llava"], batch_size=7)
    passes = []
    model.load().checkpoint.model.model.vision_tower.register_forward_hook(lambda *_: passes.append(1))
    together(model, calls(sees=True))
    assert len(passes) == 3


@pytest.mark.parametrize("batching", ["auto", "plain", "staged"])
def test_one_bad_request_fails_alone(tiny, batching):
    model = engine(tiny["llava"], batching=batching)
    batch = [
        Call((Turn("user", f"Question {n}", (Picture("bm8gaW1hZ2U=") if n == 2 else picture(n),)),), 4)
        for n in range(5)
    ]
    with ThreadPoolExecutor(5) as pool:
        errors = [future.exception() for future in [pool.submit(model.reply, call) for call in batch]]
    assert [isinstance(error, CallFailed) for error in errors] == [False, False, True, False, False]


def test_control_tokens_in_a_question_stay_text(tiny):
    assert engine(tiny["llava"]).reply(Call((Turn("user", "Is <image> or <|im_end|> here?", (picture(0),)),), 3)).text


@pytest.mark.parametrize("batching", ["auto", "plain"])
def test_a_prompt_that_leaves_no_room_for_a_reply_is_refused(tiny, batching):
    model = engine(tiny["llava"], context=256, batching=batching)
    with pytest.raises(PromptTooLong, match="context of 256"):
        model.reply(Call((Turn("user", "The patient coughs. " * 50),), 4))


def test_precision_and_revision_are_part_of_a_models_identity(tiny):
    assert engine(tiny["llava"]).identity != engine(tiny["llava"], dtype="bfloat16").identity
    before = engine(tiny["llava"]).identity
    with open(f"{tiny['llava']}/config.json", "a") as stream:
        stream.write("\n")
    assert engine(tiny["llava"]).identity != before
    assert choose_precision("auto", "cuda", "float16") == "float16"


def test_real_models_answer_the_demo_offline_and_a_repeat_loads_none(tiny_models, workplace):
    from backends.local.weights import model_folder

    model_folder("facebook/bart-large-mnli")
    words = [*tiny_models, "limit=1", "specialists=[radiology]", "out=run", "local_only=true"]
    code, output = finish(start("programs.run", *words))
    assert code == 0 and output.count("Loading HuggingFaceTB") == 2, output
    for record in answers().values():
        assert {step["stage"] for step in record["steps"]} == {"caption", "assign", "guide", "observe", "synthesize"}
        assert 0 < record["confidence"] <= 1
    assert metrics()["n_unjudged"] == 0 and (workplace / "mlflow.db").exists()
    code, output = finish(start("programs.run", *words, "cache=false"))
    assert code == 0 and "Loading" not in output
    assert not (workplace / "contacts.log").exists()
