"""How a local model's reply is written: thinking, choices and sampling."""

import string
from collections import Counter
from dataclasses import replace
from functools import cache

import pytest
import torch

from backends.calls import Call, Slot, Turn
from backends.local.constrained_decoding import ReplyDecoder
from backends.local.engine import unload
from tests.local_calls import at_once, engine
from tests.tiny_current import save_current, small_tokenizer

ASKED = (Turn("user", "Which organ is shown?"),)
FORM = (Slot("rationale", "Rationale", max_tokens=20), Slot("answer", "Answer", max_tokens=20))
LETTERS = tuple(string.ascii_uppercase)
SPECIAL = ("<think>", "</think>", "<unused94>", "<unused95>", "<|channel>", "<channel|>", "<|begin_of_box|>")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    @cache
    def saved(ending="", style="bytes", special=(*SPECIAL, "<|end_of_box|>")):
        tokenizer = small_tokenizer(special, style, ending)
        return save_current("qwen3", tmp_path_factory.mktemp("decoder"), tokenizer=tokenizer)

    yield saved
    unload()


def written(name, wishes, call, **settings):
    """The reply of a model that says the next of `wishes` wherever it is free to, and ends after each."""
    checkpoint = engine(name, **settings).load().checkpoint
    encode, (end,) = checkpoint.tokenizer.encode, checkpoint.end_tokens
    wanted = iter([token for wish in wishes for token in (*encode(wish), *[end] * (not wish.endswith("think>")))])
    decoder = ReplyDecoder(checkpoint, call, 10)
    while decoder.reply is None:
        logits = torch.zeros(len(checkpoint.tokenizer))
        logits[next(wanted, end)] = 20
        decoder.advance(logits)
    assert decoder.reply.output_tokens <= decoder.most_tokens
    return decoder.reply


@pytest.mark.parametrize(
    "text",
    [
        "<unused94>thought\nMaybe MRI.<unused95>CT",
        "<|channel>thought\nMaybe MRI.<channel|>CT",
        "<think>Maybe MRI.</think>It is <|begin_of_box|>CT<|end_of_box|>.",
    ],
)
def test_special_tokens_around_thinking_and_answers_stay_and_others_go(folder, text):
    reply = written(folder(), [f"{text}<pad>"], Call(ASKED, 60))
    assert reply.text == text and not reply.truncated


@pytest.mark.parametrize("special", [SPECIAL, ()], ids=["one token", "spelled out"])
def test_thinking_that_the_template_opened_shows_its_tag(folder, special):
    name = folder("{{ '<think>\n' }}", special=special)
    whole = written(name, ["Maybe MRI.</think>CT"], Call(ASKED, 60))
    assert whole.text == "<think>\nMaybe MRI.</think>CT" and not whole.truncated
    cut = written(name, ["Maybe MRI.</think>CT"], Call(ASKED, 3))
    assert cut.text.startswith("<think>\nMa") and cut.truncated and cut.confidence is None
    filled = written(name, ["Answer: MRI?\nNo.</think>", " Bone is white.", " CT"], Call(ASKED, 60, form=FORM))
    assert filled.text == "<think>\nAnswer: MRI?\nNo.</think>\n\nRationale: Bone is white.\nAnswer: CT"
    assert filled.values == {"rationale": "Bone is white.", "answer": "CT"} and not filled.truncated


def test_a_form_is_still_filled_when_thinking_is_cut(folder):
    reply = written(folder("{{ '<think>\n' }}"), ["xxx Bone.", " CT"], Call(ASKED, 3, form=FORM))
    assert reply.text == "<think>\nxxx\n</think>\n\nRationale: Bone.\nAnswer: CT" and reply.truncated


def test_a_model_may_think_before_a_form_but_not_inside_a_field(folder):
    reply = written(folder(), ["<think>Hm.</think>", " Bone.", " <think>CT"], Call(ASKED, 60, form=FORM))
    assert reply.text.startswith("<think>Hm.</think>\n\nRationale: Bone.") and reply.text.count("<think>") == 1


def test_text_ends_with_a_sentence_once_it_is_long_enough_and_cut_fields_are_named(folder):
    wish = "It is. The liver is normal, e.g. no lesion. Look at these findings"
    prose = written(folder(), [wish], Call(ASKED, 60, stop_after=8))
    assert prose.text == "It is. The liver is normal, e.g. no lesion." and not prose.truncated and prose.cut is None
    filled = written(folder(), [f" {wish * 3}"], Call(ASKED, 60, form=FORM, stop_after=2))
    assert filled.values["rationale"] == "It is." and filled.truncated and filled.cut == ["answer"]


def test_the_answers_tokens_come_with_their_alternatives(folder):
    reply = written(folder(special=()), [" the", " no lesion"], Call(ASKED, 60, form=FORM[::-1], top_logprobs=3))
    (token,) = reply.tokens
    assert token.text == " the" and token.top[" the"] == token.logprob > -0.01 and min(token.top.values()) < -19
    assert not written(folder(), [" Yes"], Call(ASKED, 60)).tokens


def test_thinking_is_a_setting_and_the_templates_date_stands_still(tmp_path):
    name = save_current("smollm3", tmp_path / "model")
    off, on = (engine(name, thinking=switch) for switch in (False, True))
    prompts = [own.load().checkpoint.render(Call(ASKED, 5)) for own in (off, on)]
    assert prompts[0] == prompts[1] + "<think>\n\n</think>\n\n" and "01 January 2026" in prompts[0]
    assert off.identity != on.identity and "thinking" not in off.identity


def choosing(choices, **call):
    return Call(ASKED, 5, form=(Slot("answer", "Answer", "choice", choices=choices),), **call)


@pytest.mark.parametrize("style", ["bytes", "sentencepiece"])
def test_a_choice_is_the_likeliest_with_its_share_as_confidence(folder, style):
    """These tokenizers have one token for " A", and two for " Z"."""
    checkpoint = engine(folder(style=style, special=())).load().checkpoint
    for choices in (LETTERS, ("1", "10", "2"), ("No", "No lesion")):
        for choice in choices:
            decoder = ReplyDecoder(checkpoint, choosing(choices), 10)
            wanted, sent = checkpoint.tokenizer.encode(f"0Answer: {choice}")[-8:], list(decoder.opening)
            wanted = wanted[wanted.index(checkpoint.tokenizer.convert_tokens_to_ids(":")) :]
            while decoder.reply is None:
                done = sent[::-1].index(wanted[0]) + 1
                logits = torch.zeros(len(checkpoint.tokenizer))
                logits[wanted[done] if done < len(wanted) else checkpoint.tokenizer.eos_token_id] = 9
                sent += decoder.advance(logits)
            assert decoder.reply.values == {"answer": choice} and decoder.reply.text == f"Answer: {choice}"
            assert 0.9 < decoder.reply.confidence < 1


def test_choices_are_sampled_by_their_shares_and_one_seed_favours_no_letter(folder):
    checkpoint = engine(folder(special=())).load().checkpoint
    logits = torch.zeros(len(checkpoint.tokenizer))
    logits[checkpoint.tokenizer.encode(" A")] = torch.tensor(3.0).log()

    def drawn(call):
        decoder = ReplyDecoder(checkpoint, call, 10)
        decoder.advance(logits)
        assert decoder.reply.confidence == pytest.approx({"A": 0.75, "B": 0.25}[decoder.reply.values["answer"]])
        return decoder.reply.values["answer"]

    call = choosing(("A", "B"), temperature=1.0, seed=0)
    by_seed = Counter(drawn(replace(call, seed=seed * 2**32)) for seed in range(200))
    by_question = Counter(drawn(replace(call, turns=(Turn("user", f"Case {n}?"),))) for n in range(200))
    assert 130 < by_seed["A"] < 170 and 130 < by_question["A"] < 170


def test_sampled_replies_follow_the_seed_whatever_the_batch(folder):
    form = (Slot("why", "Why", max_tokens=4), Slot("answer", "Answer", "choice", choices=LETTERS))
    batch = [Call(ASKED, 6, 1.5, seed, form * (seed % 2)) for seed in range(6)]
    fast, plain = (engine(folder(), batching=batching).load() for batching in ("auto", "plain"))
    texts = [reply.text for reply in at_once(fast, batch)]
    assert len(set(texts)) == 6
    assert texts == [reply.text for reply in at_once(plain, batch)] == [at_once(fast, [own])[0].text for own in batch]
