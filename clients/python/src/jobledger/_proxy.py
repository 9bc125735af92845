"""The proxy that the environment names, and tunnels through it. It sees neither the token nor a request."""

import base64
import http.client
import ipaddress
import os
import socket
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from . import errors


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    headers: dict[str, str] = field(repr=False)

    def tunnel(self, host: str, port: int, timeout: float) -> socket.socket:
        """A socket whose far end is `host`."""
        connection = http.client.HTTPConnection(self.host, self.port, timeout)
        name = f"[{host}]" if ":" in host else host.encode("idna").decode()
        connection.set_tunnel(name, port, {"Host": f"{name}:{port}", **self.headers})
        try:
            connection.connect()
        except (OSError, http.client.HTTPException) as cause:
            connection.close()
            raise ConnectionError(f"the proxy {self.host}:{self.port} failed: {cause}") from cause
        connected: socket.socket = connection.sock
        return connected


def proxy_for(host: str, port: int) -> Proxy | None:
    """The proxy in HTTPS_PROXY or ALL_PROXY, unless NO_PROXY names the host."""
    url = _variable("https_proxy") or _variable("all_proxy")
    if not url or _is_exempt(host, port):
        return None
    # No message quotes the URL, since it may hold a password.
    unusable = errors.BadInput(
        "the proxy in HTTPS_PROXY or ALL_PROXY is not of the form http://HOST:PORT",
        f"name an HTTP proxy, or add {host} to NO_PROXY",
    )
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        proxy_port = parts.port or 80
    except ValueError:
        raise unusable from None
    if parts.scheme != "http" or not parts.hostname:
        raise unusable
    headers = {}
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return Proxy(parts.hostname, proxy_port, headers)


def _is_exempt(host: str, port: int) -> bool:
    exempt = _variable("no_proxy")
    for entry in exempt.split(","):
        # urllib knows names and domains, but not ranges of addresses.
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return bool(urllib.request.proxy_bypass_environment(f"{host}:{port}", {"no": exempt}))  # type: ignore[attr-defined]


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")
