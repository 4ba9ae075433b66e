"""llama.cpp's llama-server."""

import hashlib
from pathlib import PureWindowsPath
from typing import Any

from backends.calls import Call, Reply
from backends.errors import UserError
from backends.routed.servers.engine import Served, ServerEngine


class LlamaCppEngine(ServerEngine):
    start = "llama-server -m MODEL.gguf [--mmproj MMPROJ.gguf] --port {port}"

    def describe(self) -> Served:
        name = self.route.bare_name
        about = self.ask("/props", params={"model": name})  # One that holds several models loads this one.
        held = {own["id"]: own for own in self.ask("/v1/models").get("data", ())}
        if not about and any("status" in own for own in held.values()):
            raise UserError(f"Choose one of {', '.join(held)} with {self.settings.setting}.name=llamacpp/NAME.")
        if not about:
            return Served()
        size = (held.get(name) or held.get(about.get("model_alias")) or {}).get("meta") or {}
        template = hashlib.sha256(about.get("chat_template", "").encode()).hexdigest()[:6]
        file = PureWindowsPath(about.get("model_path", "")).name  # It reads either kind of path.
        return Served(
            weights=f"{file} ({size.get('size')} bytes, template {template})",
            parameters=size.get("n_params"),
            slots=about.get("total_slots"),
            takes_images=about.get("modalities", {}).get("vision"),
        )

    def arguments(self, call: Call, refused: frozenset[str] = frozenset()) -> dict[str, Any]:
        return super().arguments(call, refused) | {"api_base": f"{self.root}/v1"}

    def send(self, arguments: dict[str, Any]) -> Reply:
        """The slots can share one context. If together they overfill it, all fail, and fewer are used from then on."""
        in_flight = self.throttle.most_in_flight
        try:
            return super().send(arguments)
        except Exception as error:
            if "Context size has been exceeded" in str(error):
                self.throttle.tighten(None, max(1, int(min(in_flight, self.served.slots or 1)) // 2))
            raise
