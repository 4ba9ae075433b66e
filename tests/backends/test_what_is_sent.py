"""A provider gets all that the user gave, and a run's answers come from one model."""

import pytest

from backends.cache import ReplyCache
from backends.calls import Call, Turn
from backends.errors import StopRun, UserError
from backends.routed.request import blank_picture
from backends.steps import watching_retries
from programs.benchmark.loopback import completion
from tests.commands import answers, make_questions, run
from tests.fakes import Failure
from tests.gateways import CALL, answer_in_kind, engine_at, gateway, numbered

LOOK = Call((Turn("user", "Which organ?", (blank_picture(),)),), 10)


@pytest.mark.parametrize("name", ["deepseek/deepseek-v4-pro", "openai/gpt-3.5-turbo"])
def test_a_blind_model_is_refused_before_any_question(provider, served, name):
    with pytest.raises(UserError, match="takes no images"):
        run(*served, f"model.name={name}", *make_questions(1), "method=direct")
    assert not provider.requests


def test_an_unlisted_model_whose_images_litellm_strips_gives_no_answer(provider):
    with pytest.raises(StopRun, match="no images"):
        engine_at(provider.address, "deepseek/not-listed").reply(LOOK)


@pytest.mark.parametrize("name", ["openai/m", "azure/m", "anthropic/m", "gemini/m"])
def test_images_are_found_in_each_protocol(name):
    with gateway() as server:
        assert engine_at(server.root, name).reply(LOOK).text == "Liver"


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("openai/gpt-6-astra", {"params": {"reasoning_effort": "none"}}, "llm.params.reasoning_effort=none"),
        ("openai/gpt-4o", {"params": {"top_p": 0.5, "reasoning_effort": "low"}}, "llm.params.reasoning_effort=low"),
        ("gemini/gemini-3.5-flash", {"params": {"presence_penalty": 1}}, "llm.params.presence_penalty"),
        ("anthropic/claude-sonnet-4-6", {"seed": 1}, "llm.seed=1"),
        ("hosted_vllm/m", {"params": {"stream": True}}, "llm.params.stream"),
    ],
)
def test_a_setting_that_would_be_dropped_is_named(provider, name, settings, named):
    with pytest.raises(UserError, match=f"does not take {named}"):
        engine_at(provider.address, name, **settings).check()


def test_a_chosen_temperature_or_seed_is_never_left_out(provider):
    with pytest.raises(StopRun, match="llm.temperature=0.3"):
        engine_at(provider.address, "openai/gpt-6-astra").reply(numbered(0, temperature=0.3))
    provider.reply = lambda request: Failure(400, "Unsupported: seed") if "seed" in request.body else None
    with pytest.raises(StopRun, match="Unsupported: seed"):
        run(*provider.plays("llm"), "llm.seed=1", "method=blind", *make_questions(8))


def yes_or_no(request):
    top = [{"token": text, "logprob": logprob, "bytes": None} for text, logprob in (("Yes", -0.1), ("No", -2.4))]
    tokens = {"content": [top[0] | {"top_logprobs": top[: request.body.get("top_logprobs", 0)]}]}
    return completion("Yes", "", logprobs=tokens if request.body.get("logprobs") else None)


@pytest.mark.parametrize("name", ["hosted_vllm/m", "openai/gpt-4o", "deepseek/deepseek-flash"])
def test_token_probabilities_are_cached_and_a_reply_that_went_without_is_asked_again(provider, name):
    provider.reply = yes_or_no
    engine = engine_at(provider.address, name, cache=ReplyCache())
    replies = [engine.reply(numbered(0, top_logprobs=count)) for count in (0, 2, 2, 0)]
    assert [reply.cached for reply in replies] == [False, False, True, True] and not replies[0].tokens
    assert replies[1].tokens == replies[2].tokens == (("Yes", -0.1, {"Yes": -0.1, "No": -2.4}),)


def test_a_reply_that_an_earlier_release_cached_is_not_paid_for_again(provider):
    engine = engine_at(provider.address, cache=ReplyCache())
    engine.cache.put(engine.reply(numbered(0)).cache_key, {"text": "Liver", "input_tokens": 5, "cost": 0.01})
    reply = engine.reply(numbered(0, top_logprobs=5))
    assert (reply.text, reply.tokens, reply.cost, reply.paid, len(provider.requests)) == ("Liver", (), 0.01, 0, 1)


@pytest.mark.parametrize(
    ("refused", "failure", "tokens"),
    [
        ("logprobs", Failure(403, "No logprobs for you"), ()),
        ("logprobs", Failure(400, "Bad request"), ()),
        ("top_logprobs", Failure(400, "top_logprobs must be 0"), (("Yes", -0.1, {}),)),
    ],
)
def test_token_probabilities_are_never_insisted_on(provider, refused, failure, tokens):
    provider.reply = lambda request: failure if refused in request.body else yes_or_no(request)
    engine = engine_at(provider.address)
    assert [engine.reply(numbered(number, top_logprobs=2)).tokens for number in (1, 2)] == [tokens] * 2
    assert [refused in request.body for request in provider.requests] == [True, False, False]


def test_token_probabilities_in_other_protocols():
    def gemini(seen):
        status, body = answer_in_kind(seen)
        top = [{"token": "Liver", "logProbability": -0.1}, {"token": "Lung", "logProbability": -3}]
        if seen.body["generationConfig"].get("responseLogprobs"):
            body["candidates"][0]["logprobsResult"] = {
                "chosenCandidates": top[:1],
                "topCandidates": [{"candidates": top}],
            }
        return status, body

    with gateway() as server:
        assert engine_at(server.root, "anthropic/m").reply(numbered(0, top_logprobs=2, seed=1)).text == "Liver"
        server.reply = gemini
        reply = engine_at(server.root, "gemini/m").reply(numbered(0, top_logprobs=2))
        assert reply.tokens == (("Liver", -0.1, {"Liver": -0.1, "Lung": -3}),)


@pytest.mark.parametrize("name", ["hosted_vllm/m", "openai/m"])
def test_a_run_keeps_to_the_model_that_answered_first_also_when_resumed(provider, served, name):
    def answering_as(model):
        return lambda request: completion("Liver", "") | {"model": model, "system_fingerprint": "fp_1"}

    def returned(folder):
        steps = [record["steps"][0] for record in answers(folder).values() if not record["error"]]
        return sorted((step["model"], step["fingerprint"]) for step in steps)

    words = [*served, f"model.name={name}", *make_questions(4), "method=direct"]
    provider.reply = answering_as("m-2025")
    assert run(*words, "limit=2")
    provider.reply = answering_as("m-2026")
    for out in ("run", "from_the_cache"):
        with pytest.raises(StopRun, match="m-202., where the run has m-202.*model.answers_as=any"):
            run(*words, f"out={out}")
    assert returned("run") == [("m-2025", "fp_1")] * 2
    assert run(*words, "model.answers_as=m-2026", "out=new") and returned("new") == [("m-2026", "fp_1")] * 4
    assert run(*words, "model.answers_as=any") and len(set(returned("run"))) == 2


def test_retries_can_be_watched_and_ended(provider):
    def watch(number, error):
        if number == 2:
            raise UserError(error)

    provider.reply = lambda request: Failure(503, "busy")
    with watching_retries(watch), pytest.raises(UserError, match="busy"):
        engine_at(provider.address).reply(CALL)
    assert len(provider.requests) == 2
