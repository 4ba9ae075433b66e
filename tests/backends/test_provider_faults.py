"""What providers really send: limits worded as bills, broken replies, and refused parameters."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.calls import Call, Turn
from backends.errors import CallFailed, StopRun
from backends.routed.provider_errors import classify, may_be_billed, retry_after
from backends.routed.request import blank_picture
from programs.benchmark.loopback import completion
from programs.build import load
from tests.commands import answers, make_questions, metrics, run
from tests.fakes import Failure
from tests.gateways import CALL, answer_in_kind, engine_at, gateway, numbered

BILLING = "You exceeded your current quota, please check your plan and billing details."


def in_turn(*replies):
    remaining = list(replies)
    return lambda request: remaining.pop(0) if remaining else "The liver"


def gemini_limit(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "26s"}]
    return 429, {"error": {"code": 429, "message": BILLING, "status": "RESOURCE_EXHAUSTED", "details": details}}


def test_geminis_limit_a_minute_is_waited_out_and_its_daily_one_is_not(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "key-for-the-test")
    with gateway() as server:
        engine, waits = engine_at(server.root, "gemini/gemini-3.5-flash"), []
        engine.sleep = waits.append
        server.reply = lambda seen: answer_in_kind(seen) if waits else gemini_limit("GenerateRequestsPerMinute")
        assert engine.reply(CALL).text == "Liver" and waits == [26]
        server.reply = lambda seen: gemini_limit("GenerateRequestsPerDayPerProjectPerModel-FreeTier")
        with pytest.raises(StopRun, match="daily quota"):
            engine.reply(CALL)


@pytest.mark.parametrize(
    ("name", "failure"),
    [
        ("dashscope/qwen-max", Failure(429, BILLING, "insufficient_quota")),
        ("hosted_vllm/m", Failure(429, f"{BILLING} See error-code#token-limit", "insufficient_quota")),
        ("hosted_vllm/m", Failure(429, BILLING)),
        ("openai/m", Failure(429, "Rate limit reached on tokens per min (TPM). Add a payment method under billing")),
    ],
)
def test_a_limit_that_speaks_of_billing_is_retried(provider, name, failure):
    provider.reply = in_turn(failure, failure)
    assert engine_at(provider.address, name).reply(CALL).text == "The liver"


@pytest.mark.parametrize(
    ("name", "failure"),
    [
        ("openai/m", Failure(429, BILLING, "insufficient_quota")),
        ("dashscope/qwen-max", Failure(429, "Free allocated quota exceeded", "insufficient_quota")),
        ("dashscope/qwen-max", Failure(400, "Access denied", "Arrearage")),
    ],
)
def test_an_empty_account_still_stops_at_once(provider, name, failure):
    provider.reply = lambda request: failure
    with pytest.raises(StopRun, match="Top it up"):
        engine_at(provider.address, name).reply(CALL)
    assert len(provider.requests) == 1


def test_a_call_keeps_its_tries_while_a_rate_limit_lets_others_through(provider):
    engine, others = engine_at(provider.address, retries=1), iter(range(4))
    provider.reply = lambda request: Failure(429) if not request.question and len(provider.requests) < 9 else "fine"
    engine.sleep = lambda seconds: engine.reply(numbered(next(others)))
    assert engine.reply(CALL).text == "fine"


@pytest.mark.parametrize(
    ("said", "seconds"), [("try again in 1m30.5s", 90.5), ("Please retry in 250ms", 0.25), ("retry after 7 seconds", 7)]
)
def test_a_wait_is_read_from_the_message(said, seconds):
    assert retry_after(Exception(said)) == seconds


@given(st.sampled_from([None, 200, 400, 401, 404, 429, 500]), st.text())
def test_any_error_gets_a_verdict_and_a_wait(status, text):
    error = Exception(f"retry in {text}")
    error.status_code = status
    assert classify(error) and retry_after(error) >= 0


@pytest.mark.slow
def test_the_same_400_on_every_call_stops_the_run_with_its_cause(provider, served):
    provider.reply = lambda request: Failure(400, f"top_k is over 100 (request {len(provider.requests)})")
    words = [*served, *make_questions(80), "method=direct"]
    with pytest.raises(StopRun, match="rejects every call.*top_k is over 100"):
        run(*words)
    asked = [request for request in provider.requests if "logprobs" in request.body]
    assert len(asked) < 8 and len(provider.requests) - len(asked) <= 2 and not Path("run/metrics.json").exists()
    provider.reply = lambda request: None
    assert run(*words) and metrics()["n_failed"] == 0


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (Failure(422, "At most 1 image"), "llm.max_images=1"),
        (Failure(400, "maximum context length is 8"), "max_tokens"),
    ],
)
def test_a_server_that_takes_no_such_images_is_found_out(provider, failure, remedy):
    provider.reply = lambda request: failure if len(request.images) > 1 else None
    engine, call = engine_at(provider.address), Call((Turn("user", "Which?", (blank_picture(),) * 2),), 10)
    for _ in range(2):
        with pytest.raises(CallFailed):
            engine.reply(call)
    with pytest.raises(StopRun, match=remedy):
        engine.reply(call)


def test_questions_that_are_rejected_for_their_content_do_not_stop_the_others(provider):
    provider.reply = lambda request: Failure(400, "Bad input") if request.question else None
    engine = engine_at(provider.address)
    for number in range(10):
        with pytest.raises(CallFailed, match="Bad input"):
            engine.reply(numbered(number))
    assert engine.reply(CALL).text and len(provider.requests) == 12


@pytest.mark.parametrize("name", ["hosted_vllm/m", "openai/m"])
@pytest.mark.parametrize("reason", ["error", "abort", "insufficient_system_resource", "network_error"])
def test_a_reply_that_was_broken_off_is_retried_and_both_tries_are_charged(provider, name, reason):
    provider.reply = in_turn(completion("The liv", "", finish_reason=reason), completion("The liver", ""))
    engine = engine_at(provider.address, name, input_price=1e6, output_price=1e6)
    reply = engine.reply(CALL)
    assert (reply.text, reply.paid, engine.budget.cost, engine.budget.calls) == ("The liver", 7, 7, 1)


def test_a_reply_that_is_always_broken_off_fails_its_question_and_shows_its_cost(provider, served):
    provider.reply = lambda request: completion("The liv", "", finish_reason="abort")
    prices = ["model.input_price=1000000", "model.output_price=1000000"]
    assert not run(*served, *make_questions(1), "method=direct", "model.retries=1", *prices)
    assert (
        "abort" in answers()["q0"]["error"]
        and not answers()["q0"]["answer"]
        and answers()["q0"]["steps"][0]["paid"] == 6
    )


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("name", ["hosted_vllm/m", "openai/m", "azure/m"])
@pytest.mark.parametrize(
    "content",
    [
        [{"type": "text", "text": "The "}, {"type": "text", "text": "liver"}],
        [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "The liver"}],
        ["The liver"],
        {"type": "output_text", "text": "The liver"},
    ],
)
def test_content_in_parts_is_read_and_priced(provider, name, content):
    message = {"role": "assistant", "content": content}
    provider.reply = lambda request: completion("x", "", message=message, finish_reason="length")
    reply = engine_at(provider.address, name, input_price=1e6, output_price=1e6).reply(CALL)
    assert (reply.text, reply.truncated, reply.cost, len(provider.requests)) == ("The liver", True, 2, 1)


def test_a_model_known_to_refuse_temperature_0_is_said_to_be_sampled(provider, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-the-test")
    words = ["llm=api", "llm.name=openai/gpt-6-astra", f"llm.api_base={provider.address}", "method=blind"]
    assert run(*words, *make_questions(2))
    assert "temperature" not in provider.requests[0].body and caplog.text.count("replies are sampled") == 1
    assert all(record["steps"][0]["sampled"] for record in answers().values())


def test_refused_parameters_are_left_out_and_each_repeat_is_still_a_new_request(provider, caplog):
    def reply(request):
        if "max_tokens" in request.body:
            return Failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in request.body:
            return Failure(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return Failure(422, "Extra inputs are not permitted: seed") if "seed" in request.body else None

    provider.reply = reply
    engine = engine_at(provider.address, cache=ReplyCache())
    replies = [engine.reply(numbered(0, seed=seed)) for seed in (1, 2, 1)]
    assert [(reply.sampled, reply.cached) for reply in replies] == [(True, False), (True, False), (True, True)]
    assert len(provider.requests) == 5 and provider.requests[-1].body["max_completion_tokens"] == 10
    assert "does not take temperature 0" in caplog.text and engine.budget.calls == 2


def test_an_error_that_only_mentions_the_temperature_changes_nothing(provider):
    provider.reply = lambda request: Failure(400, "Invalid text: his temperature is 39") if request.question else None
    engine = engine_at(provider.address)
    with pytest.raises(CallFailed):
        engine.reply(numbered(0))
    assert not engine.reply(CALL).sampled and provider.requests[-1].body["temperature"] == 0


def test_a_fixed_seed_does_not_make_samples_equal(provider):
    engine = engine_at(provider.address, params={"seed": 5})
    for seed in (None, 1, 2**40 + 2):
        engine.reply(numbered(0, seed=seed))
    assert [request.body["seed"] for request in provider.requests] == [5, 6, 7]


def test_a_loaded_program_recovers_once_the_provider_is_back(provider):
    make_questions(1)
    program = load(*provider.plays("model"), "method=direct", "model.retries=0")
    provider.reply = lambda request: Failure(503)
    for expected in [CallFailed] * 9 + [StopRun, CallFailed]:
        with pytest.raises(expected):
            program("0.png", "Which organ?")
    provider.reply = lambda request: "Liver"
    assert program("0.png", "Which organ?").answer == "Liver"


def test_a_second_engines_lower_max_in_flight_holds_for_both(provider):
    budget, flying, crowded = Budget(), threading.Semaphore(1), []
    engines = [engine_at(provider.address + end, budget=budget, max_in_flight=n) for end, n in (("", 8), ("/", 1))]

    def reply(request):
        if flying.acquire(blocking=False):
            threading.Event().wait(0.03)
            flying.release()
        else:
            crowded.append(request)

    provider.reply = reply
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: engines[number % 2].reply(numbered(number)), range(12)))
    assert len(provider.requests) == 12 and not crowded


def test_a_parameter_that_speaks_of_tokens_is_accepted_and_sent(provider):
    assert run(*provider.plays("llm"), "method=blind", "+llm.params.stop_token_ids=[1]", *make_questions(1))
    assert provider.requests[0].body["stop_token_ids"] == [1]


def test_an_error_whose_causes_form_a_ring_is_still_read():
    outer, inner = ValueError("rejected"), OSError("peer closed the connection")
    outer.__cause__, inner.__context__ = inner, outer
    assert may_be_billed(outer)
