"""Opens the server's listening socket, which worker processes can share."""

from __future__ import annotations

import ipaddress
import socket

from streamflow.errors import StreamflowError
from streamflow.settings import Http

BACKLOG = 1024


def open_listener(address: str, http: Http, *, needs_token: bool = True) -> socket.socket:
    """Listen on ``address``, which is ``PORT`` or ``HOST:PORT``. Port 0 selects a free port."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or http.host
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise StreamflowError(
            f'invalid listen address "{address}": expected PORT, such as 8080, or HOST:PORT'
        )
    try:
        family, _, _, _, socket_address = min(socket.getaddrinfo(host, int(port), type=socket.SOCK_STREAM))
        if needs_token and not http.token and not is_loopback(str(socket_address[0])):
            raise StreamflowError(
                f"{host} is not a loopback address, so the server requires http.token: "
                "set STREAMFLOW_HTTP_TOKEN, or listen on 127.0.0.1"
            )
        return socket.create_server(socket_address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise StreamflowError(f"cannot listen on {host}:{port}: {cause}") from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def format_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
