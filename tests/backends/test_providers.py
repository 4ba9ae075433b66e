"""Routed models against a provider that misbehaves."""

import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from backends.errors import StopRun, UserError
from programs.benchmark.loopback import completion
from tests.commands import answers, make_questions, metrics, run
from tests.fakes import DROP, Failure, Provider, cut

PRICED = ("model.input_price=100", "model.output_price=100", "model.max_tokens.default=10")


@pytest.fixture
def direct(served):
    return [*served, *make_questions(), "method=direct"]


@pytest.mark.parametrize(
    ("setting", "variable", "model", "method"),
    [
        ("llm=gpt35", "OPENAI", "gpt-3.5-turbo", "blind"),
        ("llm=qwen2", "DASHSCOPE", "qwen2-72b-instruct", "blind"),
        ("llm=deepseek", "DEEPSEEK", "deepseek-v4-flash", "blind"),
        ("model=qwen_vl_max", "DASHSCOPE", "qwen-vl-max", "direct"),
        ("model=qwen_vl", "HOSTED_VLLM", "Qwen/Qwen-VL-Chat", "direct"),
    ],
)
def test_hosted_settings_go_to_chat_completions(provider, monkeypatch, setting, variable, model, method):
    monkeypatch.setenv(f"{variable}_API_KEY", "sk-for-the-test")
    assert run(
        setting, f"{setting.partition('=')[0]}.api_base={provider.address}", f"method={method}", *make_questions(1)
    )
    (request,) = provider.requests
    assert (request.path, request.model, request.key) == ("/v1/chat/completions", model, "Bearer sk-for-the-test")
    assert request.body["temperature"] == 0 and len(request.images) == (method == "direct")
    assert request.body.get("seed") == (127 if setting == "llm=gpt35" else None)


def test_a_missing_key_is_reported_before_any_weights_are_touched(provider, monkeypatch):
    monkeypatch.setattr("backends.local.engine.LocalEngine.__init__", None)
    with pytest.raises(UserError, match="export OPENAI_API_KEY"):
        run("model=llava", "llm=gpt35", f"llm.api_base={provider.address}")


@pytest.mark.parametrize(
    "fault", [Failure(429), Failure(500), Failure(503), DROP, "timeout"], ids=["429", "500", "503", "drop", "timeout"]
)
@pytest.mark.slow
def test_passing_faults_are_retried(provider, served, fault):
    def reply(request):
        if len(provider.requests) > 5:
            return "fine"
        return time.sleep(0.6) if fault == "timeout" else fault

    provider.reply = reply
    assert run(*served, *make_questions(1), "method=direct", "model.timeout=0.3")
    assert answers()["q0"]["answer"] == "fine" and len(provider.requests) >= 6


@pytest.mark.parametrize(("asked", "cap"), [("1", 60), ("3600", 1)])
@pytest.mark.slow
def test_retry_after_is_honoured_up_to_a_cap(provider, served, asked, cap):
    times = []
    provider.reply = lambda request: (
        times.append(time.monotonic()) or (Failure(429, headers={"Retry-After": asked}) if len(times) == 1 else None)
    )
    assert run(*served, *make_questions(1), "method=direct", f"model.max_wait={cap}")
    assert 1 <= times[1] - times[0] < 30


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (Failure(401, "Incorrect API key"), "Set a valid one"),
        (Failure(429, "You exceeded your quota", "insufficient_quota"), "Top it up"),
        (Failure(402, "Insufficient Balance"), "Top it up"),
        (Failure(404, "The model `x` has been deprecated", "model_not_found"), "Choose another"),
        (Failure(400, "Model Not Exist"), "Choose another"),
    ],
)
@pytest.mark.slow
def test_hopeless_faults_stop_the_run_within_a_few_calls(provider, served, failure, remedy):
    provider.reply = lambda request: failure
    words = [*served, *make_questions(80), "method=direct"]
    with pytest.raises(StopRun, match=remedy):
        run(*words)
    assert len(provider.requests) <= 3
    provider.reply = lambda request: None
    assert run(*words) and metrics()["n"] == 80


def test_a_provider_that_is_down_stops_the_run(provider, served):
    provider.reply = lambda request: Failure(503)
    with pytest.raises(StopRun, match="not answering"):
        run(*served, *make_questions(200), "method=direct", "model.retries=1", "concurrency=4")
    assert len(provider.requests) < 40


def test_each_kind_of_reply_is_recorded_counted_and_only_cached_if_usable(provider, direct):
    replies = [
        "I'm sorry, but I can't help with medical images.",
        completion(None, "", message={"role": "assistant", "content": None, "refusal": "No."}),
        completion("", "", finish_reason="content_filter"),
        Failure(400, "Blocked by our content management policy", "content_filter"),
        "",
        cut("truth5 and"),
    ]
    provider.reply = lambda request: "truth5" if "truth5 and" in request.prompt else replies[int(request.question[-2])]
    assert not run(*direct)
    assert [answers()[f"q{n}"]["steps"][0]["outcome"] for n in range(6)] == [
        "refusal",
        "refusal",
        "content_filter",
        "content_filter",
        "empty",
        "ok",
    ]
    assert metrics() | {"n_refusal": 2, "n_content_filter": 2, "n_empty": 1, "n_truncated": 1} == metrics()
    assert answers()["q5"]["answer"] == "truth5"  # The conclusion was asked for.
    provider.requests.clear()
    provider.reply = lambda request: None
    assert run(*direct, "out=again") and len(provider.requests) == 5


def test_a_cut_rationale_does_not_cost_the_answer(provider, served):
    def reply(request):
        if "Give only this part" in request.prompt:
            return "Liver"
        return cut("Rationale: It could well be") if "Findings" in request.prompt else None

    provider.reply = reply
    assert run(*served, *make_questions(1))
    record = answers()["q0"]
    assert (record["answer"], record["steps"][-1]["truncated"], len(record["steps"])) == ("Liver", True, 9)


def test_an_unreadable_assignment_is_an_error_and_is_not_cached(provider, served):
    words = [*served, *make_questions(1)]
    provider.reply = lambda request: "Let us ask somebody." if "Specialists:" in request.prompt else None
    assert not run(*words)
    assert answers()["q0"]["error"].startswith("unreadable") and metrics()["n_unreadable"] == 1
    provider.reply = lambda request: None
    assert run(*words)


def test_a_prompt_too_long_loses_what_models_wrote_and_never_the_history(provider, served):
    def reply(request):
        if len(request.prompt) > 3000:
            return Failure(400, "maximum context length", "context_length_exceeded")
        return "shadow " * 200 if request.images else None

    provider.reply = reply
    assert run(*served, *make_questions(1, context="cough " * 50))
    step = answers()["q0"]["steps"][-1]
    assert step["shortened"] and "What is number 0?" in step["prompt"] and step["prompt"].count("cough") == 50
    assert not run(*served, *make_questions(1, context="cough " * 2000), "out=long")
    assert answers("long")["q0"]["error"].startswith("too_long")


@pytest.mark.slow
def test_the_cache_tells_servers_settings_and_images_apart(provider, direct):
    run(*direct, *PRICED)
    run(*direct, *PRICED, "out=same")
    assert len(provider.requests) == 6 and metrics()["cost"] > 0
    assert (metrics("same")["cost"], metrics("same")["n_cached"]) == (metrics()["cost"], 6)
    for number, change in enumerate(
        [
            "model.max_tokens.answer=5",
            "model.seed=1",
            "+model.params.top_p=0.5",
            "dataset.swap_images=true",
            "cache=false",
        ],
        2,
    ):
        run(*direct, *PRICED, change, f"out=run{number}")
        assert len(provider.requests) == 6 * number
    other = Provider()
    run(*other.plays("model"), *make_questions(), "method=direct", *PRICED, "out=other")
    other.shutdown()
    assert len(other.requests) == 6


@pytest.mark.slow
def test_max_calls_stops_cleanly_and_each_repeat_gets_further(provider, served):
    words = [*served, *make_questions(), "max_calls=20", "cache=false"]
    for done in (2, 4):
        provider.requests.clear()
        with pytest.raises(StopRun, match="max_calls=20"):
            run(*words)
        assert len(provider.requests) == 20
        assert Counter(record["error"] for record in answers().values())[None] == done
    assert run(*words) and metrics()["n_failed"] == 0


@pytest.mark.slow
def test_max_cost_is_never_passed(provider, served):
    words = [
        *provider.plays("llm"),
        *make_questions(60),
        "method=blind",
        *(word.replace("model.", "llm.") for word in PRICED),
    ]
    with pytest.raises(StopRun, match="max_cost"):
        run(*words, "max_cost=0.1")
    assert 0.05 < sum(step["paid"] for record in answers().values() for step in record["steps"]) <= 0.1
    assert run(*words) and len(provider.requests) == 60


def test_an_unknown_price_is_not_zero(provider, direct, capsys):
    with pytest.raises(UserError, match="max_cost cannot be enforced"):
        run(*direct, "max_cost=5")
    assert not provider.requests
    run(*direct)
    assert metrics()["cost"] is None and "unknown" in capsys.readouterr().out


def test_specialists_and_questions_are_in_flight_together(provider, served):
    together = threading.Barrier(12, timeout=30)
    provider.reply = lambda request: together.wait() * 0 or None if "tell a beginner" in request.prompt else None
    assert run(*served, *make_questions(4), "concurrency=4") and not together.broken


@pytest.mark.slow
def test_requests_a_minute_are_limited(provider, direct):
    times = []
    provider.reply = lambda request: times.append(time.monotonic())
    started = time.monotonic()
    run(*direct, "model.rpm=300")
    assert max(times) - started >= 5 * 0.2


@pytest.mark.slow
def test_any_text_survives_storage(provider, direct):
    text = 'a\u2028b\x85c\x00d "q" \\ \U0001f9e0 中文\r\n\x1b[2J end'
    provider.reply = lambda request: text
    assert run(*direct, "tracking.enabled=true")
    assert answers()["q0"]["answer"] == text
    provider.reply = lambda request: "lone \ud83d half"
    assert run(*direct, "out=lone", "cache=false", "tracking.enabled=true")
    assert len(Path("lone/answers.jsonl").read_text().splitlines()) == 6
