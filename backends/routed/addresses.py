"""Tells this machine's addresses from others, without a look-up, and keeps proxies away from them."""

import os
from ipaddress import ip_address
from urllib.parse import urlsplit
from urllib.request import getproxies


def host_of(address: str) -> str:
    return urlsplit(address if "://" in address else f"//{address}").hostname or ""


def is_loopback(address: str) -> bool:
    try:
        return ip_address(host_of(address)).is_loopback
    except ValueError:
        return host_of(address) == "localhost"


def proxy_exemption(address: str) -> dict[str, str]:
    """The environment variables to set so that no HTTP library sends a loopback address's requests to a proxy."""
    proxies = getproxies()
    exempt = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    # Once any such variable is set, Python no longer reads the system's proxy settings, so they are copied.
    kept = {f"{scheme}_proxy": proxies[scheme] for scheme in ("http", "https", "all") if scheme in proxies}
    if not kept or not is_loopback(address) or host_of(address) in exempt or exempt == ["*"]:
        return {}
    return kept | {"no_proxy": ",".join([*exempt, host_of(address)])}


def bypass_proxies(address: str | None = None) -> None:
    for own in ("localhost", "127.0.0.1", "[::1]", address or ""):
        os.environ.update(proxy_exemption(own))
