"""The DSPy engine for hosted and served models, through LiteLLM."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache as remembered
from functools import cached_property, partial
from typing import Any

import tenacity

from backends.budget import Budget, total
from backends.cache import ReplyCache
from backends.calls import Call, Reply, Turn
from backends.engine import Engine
from backends.errors import CallFailed, PromptTooLong, StopRun, UserError
from backends.imaging.tags import burned_in
from backends.imaging.view import View
from backends.redaction import describe_error
from backends.routed import provider_errors, request
from backends.routed.addresses import host_of, is_loopback
from backends.routed.capabilities import end_notice, is_blind, replacement
from backends.routed.health import Health, throttle_of
from backends.routed.prices import Prices
from backends.routed.response import BadResponse, ImagesDropped, send
from backends.routed.route import Route
from backends.routed.settings import ANY_MODEL, RoutedSettings
from backends.steps import retry_watcher

logger = logging.getLogger(__name__)

_TRIAL = Call((Turn("user", "Reply with OK."),), max_tokens=16)


class _Rejected(CallFailed):
    """The provider will not take the request as it is."""


@dataclass
class _Bill:
    """What a call's tries have cost."""

    tries: int = 0
    paid: float | None = 0.0


class RoutedEngine(Engine):
    def __init__(self, settings: RoutedSettings, cache: ReplyCache | None, budget: Budget) -> None:
        self.settings = settings
        self.route = route = Route(settings)
        identity = {"name": settings.name, "api_base": route.base, "seed": settings.seed, "params": settings.params}
        super().__init__(identity | settings.additions(), cache, budget)
        self.throttle = throttle_of(route.provider, route.address and route.address.rstrip("/"), budget)
        self.throttle.tighten(settings.rpm, settings.max_in_flight)
        # Under a cap, one reply first shows whether the provider bills more tokens than it was allowed.
        self._health = Health(2 if budget.max_cost is None else 1)
        self._refused: frozenset[str] = frozenset()
        self._tried_logprobs = False
        """A request has passed with them, or been rejected without them too."""
        self._takes = remembered(partial(request.is_passed_on, settings=settings, route=route))
        self._model = settings.expected_model
        self._said: set[str] = set()
        self._gave_up = False
        budget.checks.append(self.try_out)

    @cached_property
    def _prices(self) -> Prices:
        return Prices(self.settings)

    @property
    def destination(self) -> str | None:
        if not (address := self.route.address):
            return f"the provider {self.route.provider}"
        return self.route.detour if is_loopback(address) else host_of(address)

    @property
    def end_notice(self) -> str | None:
        return end_notice(self.settings)

    @property
    def blindness(self) -> str | None:
        """How it is known that the model takes no images."""
        if self.settings.takes_images or not is_blind(self.name):
            return None
        return "by LiteLLM's list (model.takes_images=true overrules it)"

    @property
    def not_found(self) -> str:
        """What to say if the provider has no such model."""
        wrong_address = f", or {self.settings.setting}.api_base may lack its /v1" * bool(self.route.address)
        return f"The model {self.name} was not found; it may be retired{wrong_address}. {replacement(self.settings)}"

    def check(self) -> None:
        self.route.check_key()
        if self.settings.setting == "model" and self.blindness:
            raise UserError(f"{self.name} takes no images, {self.blindness}. Choose a vision model as model.")
        request.check_settings(self.settings, self.route)

    def check_images(self, paths: Iterable[str], view: View | None = None) -> None:
        if self.settings.send_burned_in or not self.destination:
            return
        if marked := [path for path in dict.fromkeys(paths) if burned_in(path, view)]:
            raise UserError(
                f"{marked[0]}{f' and {len(marked) - 1} more' * (len(marked) > 1)} may show who the patient is "
                f"(BurnedInAnnotation is YES), and would be sent to {self.destination}. Mask the text, choose a local "
                f"model, or allow it with {self.settings.setting}.send_burned_in=true."
            )

    def check_model(self, returned: str | None) -> None:
        if returned is None or self.settings.answers_as == ANY_MODEL:
            return
        with self._lock:
            first = self._model = self._model or returned
        if returned != first:
            setting = f"{self.settings.setting}.answers_as"
            raise self._give_up(
                f"{self.name} has answered as {returned}, where the run has {first}. Start a run of one model with "
                f"{setting}=NAME, or mix them with {setting}={ANY_MODEL}."
            )

    def try_out(self) -> None:
        """Make one tiny call, unless the model has answered. Raises StopRun if it is gone, or the key is bad."""
        if self._gave_up:
            self.check_running()
        if self._health.replies or self.stopped:  # A sweep's earlier runs have stopped theirs.
            return
        try:
            self._with_retries(_TRIAL, _Bill())
        except CallFailed:
            pass  # It is there, and takes the key.
        except StopRun:
            raise
        except Exception as error:
            raise self._not_answering(error) from None

    def restart(self) -> None:
        self._gave_up, self._model = False, self.settings.expected_model
        self._health.forget()
        super().restart()

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        return self._prices.of(input_tokens, output_tokens)

    def cost_of(self, cached: Reply) -> float | None:
        """Prices that the user gives hold also for a reply that was cached under others."""
        stated = self.settings.input_price is not None or self.settings.output_price is not None
        return self.price(cached.input_tokens, cached.output_tokens) if stated and cached.input_tokens else cached.cost

    def arguments(self, call: Call, refused: frozenset[str] = frozenset()) -> dict[str, Any]:
        """The call as LiteLLM takes it, without what the provider has `refused`."""
        arguments = request.arguments_for(call, self.settings)
        if "max_tokens" in refused and "max_tokens" in arguments:
            arguments.setdefault("max_completion_tokens", arguments["max_tokens"])
        optional = request.dispensable(arguments, self.settings)
        refused |= {name for name in optional if not self._takes(name, 1 if name == "seed" else arguments[name])}
        if (temperature := arguments.get("temperature")) and not self._takes("temperature", temperature):
            raise self._give_up(request.not_taken(self.settings, "temperature", temperature))
        return self.route.connection | {name: value for name, value in arguments.items() if name not in refused}

    def send(self, arguments: dict[str, Any]) -> Reply:
        return send(arguments, self._prices)

    def _paid(self, call: Call) -> Reply:
        """Any try can be billed, so each makes its own reservation."""
        self.check_running()
        return self.generate(call)

    def generate(self, call: Call) -> Reply:
        bill = _Bill()
        try:
            reply = self._answered(call, bill)
            self.check_model(reply.model)
        except Exception as error:
            vars(error)["paid"] = bill.paid  # For `Step.fail`.
            raise
        return replace(reply, paid=bill.paid)

    def _answered(self, call: Call, bill: _Bill) -> Reply:
        try:
            return self._with_retries(call, bill)
        except UserError:
            raise
        except CallFailed as error:
            failure = error
        except Exception as error:
            if self._health.is_down():
                raise self._not_answering(error) from None
            failure = CallFailed("error", f"no reply after {self.settings.retries + 1} tries: {describe_error(error)}")
        # Once a reply has come, a prompt that is too long is the question's own trouble.
        if isinstance(failure, _Rejected) or (isinstance(failure, PromptTooLong) and not self._health.replies):
            with self._health.rejection() as action:
                if action == "stop" or (action == "test" and self._rejects_a_trial(call, bill)):
                    raise self._give_up(
                        f"{self.name} rejects every call. Check {self.settings.setting}.params, its "
                        f"max_tokens, and that it takes such images. The provider said: {failure.message}"
                    )
        raise failure

    def _rejects_a_trial(self, like: Call, bill: _Bill) -> bool:
        """Whether a call with the same settings and number of images fails even with harmless content."""
        turn = replace(_TRIAL.turns[0], pictures=(request.blank_picture(),) * len(like.pictures))
        try:
            self._with_retries(replace(like, turns=(turn,)), bill, is_trial=True)
        except StopRun:
            raise
        except Exception as error:
            return isinstance(error, (_Rejected, PromptTooLong))
        return False

    def _with_retries(self, call: Call, bill: _Bill, is_trial: bool = False) -> Reply:
        """Raises StopRun, CallFailed, or the last passing fault."""
        settings, used, replies = self.settings, 0, self._health.replies
        backoff = tenacity.wait_exponential(settings.backoff) + tenacity.wait_random(0, settings.backoff)

        def pause(state: tenacity.RetryCallState) -> float:
            return min(max(provider_errors.retry_after(_error_of(state)), backoff(state)), settings.max_wait)

        def gives_up(state: tenacity.RetryCallState) -> bool:
            """While a rate limit lets other calls through, this one is only waiting for its turn."""
            nonlocal used, replies
            queueing = provider_errors.is_rate_limit(_error_of(state)) and self._health.replies > replies
            used, replies = 1 if queueing else used + 1, self._health.replies
            return used > settings.retries

        def announce(state: tenacity.RetryCallState) -> None:
            retry_watcher.get()(state.attempt_number, describe_error(_error_of(state)))

        def attempt() -> Reply:
            if is_trial:
                return self._request(call, bill, self._refused)
            with self._health.gate():
                reply = self._request(call, bill, self._refused)
                self._health.answered()
                return reply

        passing = tenacity.retry_if_exception(_is_passing)
        return tenacity.Retrying(self.sleep, gives_up, pause, passing, before_sleep=announce, reraise=True)(attempt)

    def _request(self, call: Call, bill: _Bill, refused: frozenset[str]) -> Reply:
        arguments = self.arguments(call, refused)
        try:
            reply = self._billed(call, arguments, bill)
        except StopRun:
            raise
        except ImagesDropped:
            raise self._give_up(f"LiteLLM sends {self.name} no images. Choose a vision model as model.") from None
        except Exception as error:
            optional = request.dispensable(arguments, self.settings)
            more = provider_errors.refused_parameters(error, optional)
            if not more and not self._tried_logprobs and provider_errors.classify(error) == "rejected":
                more = provider_errors.LOGPROBS.intersection(optional)  # Some gateways do not say what they refuse.
                self._tried_logprobs = "logprobs" in refused
            if more - refused:
                return self._request(call, bill, refused | more)
            if _is_passing(error):
                raise
            raise self._verdict(error, call) from None
        self._refused |= refused  # Only a reply without them proves that they were the cause.
        self._tried_logprobs |= "logprobs" in arguments
        if "temperature" in arguments:
            return reply
        self._warn(
            f"{self.name} does not take temperature 0 here, so its replies are sampled at its "
            "own default, and another run can answer differently. repeat=1, 2, ... measures by how much."
        )
        return replace(reply, sampled=True)

    def _billed(self, call: Call, arguments: dict[str, Any], bill: _Bill) -> Reply:
        capped = self.budget.max_cost is not None
        most = self._prices.most(call) if capped else 0.0
        self.check_running()
        self.budget.reserve(most, again=bill.tries > 0)
        bill.tries += 1
        cost: float | None = 0.0
        try:
            with self.throttle.turn():
                self.check_running()
                reply = self.send(arguments)
            cost = reply.cost
            self._charge(bill, cost)
            if capped and cost is not None and cost > most:
                self._prices.learn_overrun(call, reply)
                self._warn(
                    f"{self.name} billed more tokens than its call allowed. Later calls reserve that much more, but "
                    "max_cost can be passed by those in flight."
                )
            return reply
        except BadResponse as error:
            cost = error.cost
            self._charge(bill, cost)
            raise
        except Exception as error:
            cost = most if provider_errors.may_be_billed(error) else 0.0
            raise
        finally:
            self.budget.settle(most, cost)

    def _charge(self, bill: _Bill, cost: float | None) -> None:
        bill.paid = total((bill.paid, cost))
        if cost != 0:
            self.budget.log(setting=self.settings.setting, paid=cost)

    def _warn(self, text: str) -> None:
        with self._lock:
            if text not in self._said:
                self._said.add(text)
                logger.warning("%s", text)

    def _give_up(self, reason: str) -> StopRun:
        self._gave_up = True
        return self.stop(reason)

    def _not_answering(self, error: Exception) -> StopRun:
        setting = self.settings.setting
        cause = "quota" if provider_errors.is_rate_limit(error) else "status"
        return self._give_up(
            f"{self.name} is not answering ({describe_error(error)}). Check {setting}.api_base and the "
            f"provider's {cause}, or lower concurrency or {setting}.rpm."
        )

    def _verdict(self, error: Exception, call: Call) -> Exception:
        name, detail = self.name, describe_error(error)
        fault = provider_errors.classify(error)
        hopeless = {
            "key": f"The key for {name} was rejected. Set a valid one in {self.route.key_variable}.",
            "quota": f"The quota or credit for {name} is used up. Top it up, then repeat the command.",
            "daily": f"The daily quota for {name} is used up. Repeat the command tomorrow, or raise the quota.",
            "model": self.not_found,
        }
        if fault in hopeless:
            return self._give_up(f"{hopeless[fault]} The provider said: {detail}")
        if fault == "too_long":
            return PromptTooLong(detail)
        if len(call.pictures) > 1 and "image" in detail.lower():
            detail += f" If it takes one image at a time, {self.settings.setting}.max_images=1 joins them."
        return CallFailed("content_filter", detail) if fault == "content_filter" else _Rejected("error", detail)


def _error_of(state: tenacity.RetryCallState) -> Any:
    return state.outcome and state.outcome.exception()


def _is_passing(error: BaseException) -> bool:
    ours = isinstance(error, (StopRun, CallFailed))
    return isinstance(error, Exception) and not ours and provider_errors.classify(error) == "passing"
