"""`max_cost` holds whatever the provider reports and the settings ask for."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import litellm
import pytest

from backends.budget import Budget, paid_in
from backends.cache import ReplyCache, delete_replies
from backends.errors import CallFailed, StopRun
from backends.steps import Step
from programs.benchmark.loopback import completion
from tests.fakes import DROP, Failure
from tests.gateways import CALL, engine_at, numbered

CENT_A_TOKEN = {"input_price": 0, "output_price": 10_000}


def billed(output_tokens, **choice):
    usage = {"prompt_tokens": 5, "completion_tokens": output_tokens, "total_tokens": 5 + output_tokens}
    return {**completion("Liver", "", **choice), "usage": usage}


def spend(provider, max_cost, **settings):
    """40 calls at once, each with a limit of ten tokens, which cost ten cents."""
    engine = engine_at(provider.address, budget=Budget(max_cost=max_cost), **CENT_A_TOKEN, **settings)

    def ask(number):
        with suppress(StopRun, CallFailed):
            return engine.reply(numbered(number))

    with ThreadPoolExecutor(40) as pool:
        replies = list(filter(None, pool.map(ask, range(40))))
    assert "max_cost" in engine.budget.refusal
    return replies


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 5}, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_a_reply_without_usage_is_charged_its_reservation_and_has_no_known_cost(provider, usage):
    provider.reply = lambda request: {**billed(0), "usage": usage}
    assert [reply.cost for reply in spend(provider, 0.25)] == [None, None] and len(provider.requests) == 2


@pytest.mark.parametrize(
    "reply",
    [billed(10, finish_reason="error"), {**completion("", ""), "usage": None}, {"choices": [{"message": 1}]}, DROP],
    ids=["broken off", "empty", "unreadable", "dropped"],
)
def test_tries_that_give_no_answer_count_against_the_cap(provider, reply):
    provider.reply = lambda request: reply
    spend(provider, 0.35)
    assert len(provider.requests) == 3


def test_tries_that_were_turned_away_are_free(provider):
    provider.reply = lambda request: Failure(429) if len(provider.requests) % 2 else billed(10)
    assert len(spend(provider, 0.35)) == 3


@pytest.mark.parametrize(
    "params",
    [
        {"max_tokens": 100},
        {"max_completion_tokens": 100},
        {"extra_body": {"max_tokens": 100}},
        {"n": 10},
        {"thinking": {"type": "enabled", "budget_tokens": 90}},
    ],
)
def test_whatever_raises_the_output_is_reserved(provider, params):
    provider.reply = lambda request: billed(100)
    assert sum(reply.cost for reply in spend(provider, 2.5, params=params)) == pytest.approx(2)


def test_a_provider_that_bills_beyond_the_limit_is_reserved_for_from_its_first_reply(provider, caplog):
    provider.reply = lambda request: {**billed(3), "usage": {**billed(3)["usage"], "total_tokens": 105}}
    assert sum(reply.cost for reply in spend(provider, 2.5)) == pytest.approx(2) and "billed more" in caplog.text


def test_one_stated_price_replaces_the_listed_one(provider):
    listed = litellm.model_cost["claude-sonnet-4-6"]
    for stated, expected in (
        ({"input_price": 1e6}, 1 + listed["output_cost_per_token"]),
        ({"output_price": 0}, listed["input_cost_per_token"]),
    ):
        assert engine_at(provider.address, "anthropic/claude-sonnet-4-6", **stated).price(1, 1) == expected
    assert engine_at(provider.address, input_price=1).price(1, 1) is None


def test_dearer_tiers_and_thinking_are_priced(provider, monkeypatch):
    rates = {"": 1, "_priority": 2, "_above_200k_tokens": 3}
    listed = {f"{side}_cost_per_token{tier}": rate for side in ("input", "output") for tier, rate in rates.items()}
    monkeypatch.setitem(litellm.model_cost, "hosted_vllm/m", listed | {"output_cost_per_reasoning_token": 10})
    assert engine_at(provider.address, params={"service_tier": "priority"}).price(1, 1) == 4
    assert engine_at(provider.address).price(300_000, 1) == 900_003
    assert engine_at(provider.address, params={"model": "hosted_vllm/other"}).price(1, 1) is None
    usage = {**billed(3)["usage"], "completion_tokens_details": {"reasoning_tokens": 2}}
    provider.reply = lambda request: {**billed(3), "usage": usage}
    assert engine_at(provider.address).reply(CALL).cost == 5 + 1 + 20


def test_a_paid_call_does_not_wait_for_free_ones():
    budget, refused = Budget(max_cost=1), []
    budget.reserve(0)
    waiter = threading.Thread(target=lambda: refused.append(pytest.raises(StopRun, budget.reserve, 2)), daemon=True)
    waiter.start()
    waiter.join(30)
    assert refused


def test_a_reply_keeps_its_cost_in_the_cache_and_is_paid_for_once(provider, workplace):
    provider.reply = lambda request: billed(10, finish_reason="stop" if provider.requests[1:] else "error")
    engine = engine_at(provider.address, cache=ReplyCache(), **CENT_A_TOKEN)
    with engine.budget.logging_to(log := workplace / "calls.jsonl"), ThreadPoolExecutor(4) as pool:
        replies = [*pool.map(engine.reply, [CALL] * 4), engine.reply(CALL)]
    assert [reply.cost for reply in replies] == pytest.approx([0.1] * 5)
    assert sum(reply.paid for reply in replies) == engine.budget.cost == paid_in(log) == pytest.approx(0.2)
    assert paid_in(log, ["judge"]) == 0
    dearer = engine_at(provider.address, cache=ReplyCache(), input_price=0, output_price=20_000).reply(CALL)
    assert (dearer.cost, dearer.paid) == (pytest.approx(0.2), 0)


def test_a_failed_call_is_paid_for_by_one_of_the_steps_that_shared_it(provider):
    provider.reply = lambda request: billed(10, finish_reason="error")
    with pytest.raises(CallFailed) as failure:
        engine_at(provider.address, retries=1, **CENT_A_TOKEN).reply(CALL)
    steps = [Step("guide", None, "llm") for _ in range(2)]
    for step in steps:
        step.fail(failure.value)
    assert [(step.cost, step.paid) for step in steps] == [(0, pytest.approx(0.2)), (0, 0)]


def test_a_runs_cached_replies_are_erased_and_no_others(provider, workplace):
    provider.reply = lambda request: f"Finding{request.question[0]}"
    engine = engine_at(provider.address, cache=ReplyCache())
    new, released = Step("guide", None, "llm"), Step("guide", None, "llm")
    with engine.budget.logging_to(log := workplace / "calls.jsonl"):
        engine.reply(numbered(10))
    new.add(engine.reply(numbered(20)))
    released.add(engine.reply(numbered(30)))
    del released.cache_keys
    engine.reply(numbered(21))  # Another run's, with the same text.
    log.write_bytes(log.read_bytes() + b'{"key": "tor')
    assert delete_replies(log, [vars(new), vars(released)]) == 3
    stored = b"".join(file.read_bytes() for file in (workplace / "cache" / "replies").iterdir())
    assert b"Finding1" not in stored and b"Finding3" not in stored
    assert [engine.reply(numbered(number)).cached for number in (20, 21)] == [False, True]
