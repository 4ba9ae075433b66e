"""What a visitor is told of an error. The cause, in the commands' words, goes to the server's log."""

import errno
import logging
from collections.abc import Mapping

from backends.errors import StopRun, UserError
from backends.redaction import describe_error
from eval.page.messages import failure_in_words, in_words

logger = logging.getLogger(__name__)

_SEE_LOG = "The server's log has the details."


def failure(error: str, names: Mapping[str, str]) -> str:
    logger.warning("A question was not answered: %s", error)
    return f"{failure_in_words(error, names)} {_SEE_LOG}"


def problem(error: Exception, names: Mapping[str, str]) -> str:
    """`names` are what the visitor knows the server's paths by."""
    if isinstance(error, StopRun):
        return failure(f"stopped: {error}", names)
    if isinstance(error, UserError):
        return in_words(describe_error(error, 2000), names)
    logger.error("The page met a fault: %s: %s", type(error).__name__, describe_error(error))
    full = isinstance(error, OSError) and error.errno == errno.ENOSPC
    return f"{'The server has no room left on its disk' if full else 'Something went wrong'}. {_SEE_LOG}"
