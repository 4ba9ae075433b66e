"""Loaded by each command that a test starts. It notes and blocks any contact with a host other than loopback."""

import os
import sys

_LOG = os.path.abspath("contacts.log")


def _guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if host not in (None, "", "localhost", "127.0.0.1", "::1"):
        with open(_LOG, "a") as log:
            log.write(f"{host}\n")
        raise OSError(f"blocked: {host}")


sys.addaudithook(_guard)
