"""Hosted and served models, through LiteLLM."""

import logging
import threading
from typing import Any

from cachetools import cached

from backends.routed.addresses import bypass_proxies

bypass_proxies()  # Before any client is made, since each reads the proxy settings once.


@cached({}, condition=threading.Condition())
def litellm() -> Any:
    """Imported at its first use. That takes seconds, which a run with nothing left to ask need not wait for."""
    import litellm

    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # It logs providers' errors unredacted.
    return litellm
