"""LiteLLM, imported at its first use. That takes seconds, which a run with nothing left to ask need not wait for."""

import logging
import threading
from typing import Any

from cachetools import cached


@cached({}, condition=threading.Condition())
def litellm() -> Any:
    import litellm

    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # It logs providers' errors unredacted.
    return litellm
