"""Ollama."""

from typing import Any

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.calls import Call, Reply
from backends.errors import PromptTooLong, UserError
from backends.routed import litellm
from backends.routed.servers.engine import Served, ServerEngine
from backends.routed.settings import RoutedSettings

_LEAST_CONTEXT = 4096
"""Ollama's smallest default."""
_BYTES_PER_TOKEN = 3
_TOKENS_PER_IMAGE = 768


class OllamaEngine(ServerEngine):
    """Uses Ollama's own API, since its /v1 cuts a prompt to the default context without a word."""

    start = "ollama serve"
    _context = _LEAST_CONTEXT
    """It only grows, since each change makes Ollama load the model again."""

    def __init__(self, settings: RoutedSettings, cache: ReplyCache | None, budget: Budget) -> None:
        super().__init__(settings, cache, budget)
        self.route.protocol = "ollama_chat"

    def describe(self) -> Served:
        name = self.route.bare_name
        # LiteLLM would ask the default address, whatever api_base says, about a model that it does not list.
        litellm().model_cost.setdefault(f"ollama_chat/{name}", {"litellm_provider": "ollama_chat", "mode": "chat"})
        if not (listed := self._listed()):
            self.route.protocol = "hosted_vllm"  # A gateway that passes on only chat completions.
            return Served()
        shown = self.ask("/api/show", json={"model": name})
        about = shown.get("model_info") or {}
        return Served(
            weights=self.weights(),
            parameters=about.get("general.parameter_count"),
            context=about.get(f"{about.get('general.architecture')}.context_length"),
            takes_images="vision" in shown["capabilities"] if "capabilities" in shown else None,
            remote_host=listed.get("remote_host"),
        )

    def weights(self) -> str:
        listed = self._listed()
        return f"{listed.get('details', {}).get('quantization_level', '')} {listed.get('digest', '')[:12]}".strip()

    def _listed(self) -> dict[str, Any]:
        if "models" not in (tags := self.ask("/api/tags")):
            return {}
        name, held = self.route.bare_name, {own["name"].lower(): own for own in tags["models"] or ()}
        if own := held.get(name.lower()) or held.get(f"{name.lower()}:latest"):
            return dict(own)
        raise UserError(f"{self.not_found} It holds: {', '.join(held) or 'none'}.")

    @property
    def not_found(self) -> str:
        name, setting = self.route.bare_name, self.settings.setting
        return f"Ollama does not hold {name}. Run `ollama pull {name}`, or choose one with {setting}.name=ollama/NAME."

    def arguments(self, call: Call, refused: frozenset[str] = frozenset()) -> dict[str, Any]:
        fixed, most = self.settings.params.get("num_ctx"), self.served.context
        prompt = sum(len(turn.text.encode(errors="replace")) for turn in call.turns) // _BYTES_PER_TOKEN
        needed = prompt + _TOKENS_PER_IMAGE * len(call.pictures) + call.max_tokens
        if self.route.protocol != "ollama_chat":
            if needed > (limit := fixed or _LEAST_CONTEXT):
                raise PromptTooLong(
                    f"about {needed} tokens may not fit, and the context cannot be asked or set at this address. If it "
                    f"is larger than {limit}, say so in +{self.settings.setting}.params.num_ctx"
                )
            return super().arguments(call, refused) | {"api_base": f"{self.root}/v1"}
        self._context = max(self._context, 2 ** (needed - 1).bit_length())
        arguments = super().arguments(call, refused)
        own: dict[str, Any] = {"truncate": False, "shift": False}
        if call.top_logprobs or call.wants_confidence:
            own |= {"logprobs": True, "top_logprobs": call.top_logprobs}
        return arguments | {
            "api_base": self.root,
            "messages": [piece for message in arguments["messages"] for piece in _split_at_images(message)],
            "num_ctx": min(fixed or self._context, most or fixed or self._context),
            "extra_body": own | arguments.get("extra_body", {}),
        }

    def generate(self, call: Call) -> Reply:
        """The prompt's length is only estimated, so a call that fills its context is made again with twice as much."""
        while True:
            context = self.arguments(call).get("num_ctx", 0)
            at_most = context in (0, self.settings.params.get("num_ctx"), self.served.context)
            try:
                reply = super().generate(call)
                if context and reply.input_tokens >= context:
                    raise PromptTooLong(f"the prompt fills the context of {context} tokens")
                if at_most or reply.input_tokens + reply.output_tokens < context:
                    return reply
            except PromptTooLong:
                if at_most or not self.served.context:
                    raise
            self._context = max(self._context, 2 * context)


def _split_at_images(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Ollama shows a message's images before its text, so an image that follows text opens a message."""
    if isinstance(message["content"], str):
        return [message]
    pieces: list[list[dict[str, Any]]] = [[]]
    for part in message["content"]:
        if "image_url" in part and any("text" in own for own in pieces[-1]):
            pieces.append([])
        pieces[-1].append(part)
    return [message | {"content": piece} for piece in pieces]
