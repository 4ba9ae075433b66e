"""What the engines have in common whose server can be asked what it holds."""

import os
import time
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx

from backends.calls import Call, Reply
from backends.errors import UserError
from backends.redaction import describe_error
from backends.routed.engine import RoutedEngine

_PARAMETERS_FOR_LAYOUTS = 2_000_000_000


@dataclass(frozen=True)
class Served:
    """What a server says of its model. None where it does not."""

    weights: str | None = None
    """It differs between two quantisations."""
    parameters: int | None = None
    context: int | None = None
    slots: int | None = None
    takes_images: bool | None = None
    remote_host: str | None = None


class ServerEngine(RoutedEngine):
    start: str
    """The command that starts the server."""

    @abstractmethod
    def describe(self) -> Served:
        """Raises UserError if the server is not there, or lacks the model."""

    def weights(self) -> str | None:
        """Those that are served at this moment."""
        return self.describe().weights

    @cached_property
    def served(self) -> Served:
        served = self.describe()
        self.throttle.tighten(None, None if self.settings.max_in_flight else served.slots)
        return served

    @cached_property
    def identity(self) -> dict[str, Any]:
        return self._identity | ({"weights": self.served.weights} if self.served.weights else {})

    @property
    def destination(self) -> str | None:
        return super().destination or self.served.remote_host

    @property
    def end_notice(self) -> None:
        return None

    @property
    def blindness(self) -> str | None:
        return "says its server" if self.served.takes_images is False else None

    @property
    def follows_layouts(self) -> bool:
        return (self.served.parameters or _PARAMETERS_FOR_LAYOUTS) >= _PARAMETERS_FOR_LAYOUTS

    def check(self) -> None:
        self.load()
        super().check()

    def load(self) -> Served:
        return self.served

    def generate(self, call: Call) -> Reply:
        """Other weights can take the model's name at any time, and their reply must not reach the run or the cache."""
        before = now = self.served.weights
        reply = super().generate(call)
        with suppress(UserError):
            now = before and self.weights()
        if now and now != before:
            raise self._give_up(f"{self.name} was {before}, and is now {now}. Serve the first again, or start anew.")
        return reply

    @property
    def root(self) -> str:
        return str(self.route.address).rstrip("/").removesuffix("/v1")

    @cached_property
    def _client(self) -> httpx.Client:
        key = os.environ.get(self.route.key_variable)
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        headers |= {name: str(own) for name, own in (self.settings.params.get("extra_headers") or {}).items()}
        return httpx.Client(headers=headers | {"Connection": "close"}, timeout=self.settings.timeout)

    def ask(self, path: str, **query: Any) -> dict[str, Any]:
        """A GET, or with `json` a POST. Empty if the server does not know it. Waits while a model is loading."""
        deadline = time.monotonic() + self.settings.timeout
        while True:
            try:
                response = self._client.request("POST" if "json" in query else "GET", self.root + path, **query)
            except httpx.TransportError as error:
                setting, port = self.settings.setting, httpx.URL(self.root).port
                raise UserError(
                    f"No server answers for {setting} on port {port} ({describe_error(error)}). Start it with "
                    f"`{self.start.format(port=port)}`, or give its address in {setting}.api_base."
                ) from None
            if "Loading model" not in response.text[:100] or time.monotonic() > deadline:
                break
            time.sleep(0.2)
        is_json = response.is_success and "json" in response.headers.get("content-type", "")
        return dict(response.json()) if is_json else {}
