"""Tells this machine's addresses from others, without a look-up."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def host_of(address: str) -> str:
    return urlsplit(address if "://" in address else f"//{address}").hostname or ""


def is_loopback(address: str) -> bool:
    try:
        return ip_address(host_of(address)).is_loopback
    except ValueError:
        return host_of(address) == "localhost"
