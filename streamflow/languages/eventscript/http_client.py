"""The ``async.http.request`` activity. It connects only to ``eventscript.hosts`` and follows no redirects."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from streamflow.activities import ActivityError, Context, activity
from streamflow.findings import Location
from streamflow.languages.eventscript.environment import Environment

ROUTE = "async.http.request"
IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE"})
MAX_RESPONSE_BYTES = 4 << 20
DEFAULT_TIMEOUT_MS = 30_000

_CONNECTION_HEADERS = frozenset(
    {
        "host",
        "content-length",
        "transfer-encoding",
        "connection",
        "accept-encoding",
        "content-encoding",
        "upgrade",
    }
)


class Parameters(msgspec.Struct):
    path: dict[str, Any] = {}
    query: dict[str, Any] = {}


class HttpRequest(msgspec.Struct):
    host: str
    url: str = "/"
    method: str = "GET"
    headers: dict[str, Any] = {}
    cookies: dict[str, Any] = {}
    parameters: Parameters = msgspec.field(default_factory=Parameters)
    query: str = ""
    body: Any = None


def get_declared_hosts(environment: Environment) -> list[str]:
    location = Location("streamflow.yaml")
    return [
        environment.properties.expand_public_text(host, location).lower()
        for host in environment.options.hosts
    ]


def is_host_allowed(origin: str, hosts: Sequence[str]) -> bool:
    """Return whether ``origin`` matches a pattern in ``hosts``. No port in a pattern means 80 or 443."""
    try:
        parts = urlsplit(origin)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        return False
    name = parts.hostname or ""
    is_bare_origin = re.fullmatch(r"https?://[\w.:\[\]-]+/?", origin, re.A | re.I)
    name = f"[{name}]" if ":" in name else name
    host_forms = [f"{name}:{port}", *([name] if port in (80, 443) else [])]
    host_forms += [f"{parts.scheme}://{host_form}" for host_form in host_forms]
    patterns = [host.rstrip("/").replace("[", "[[]") for host in hosts]
    return bool(is_bare_origin) and any(
        fnmatchcase(host_form, pattern) for host_form in host_forms for pattern in patterns
    )


def _to_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _build_url(request: HttpRequest) -> str:
    path, _, query = request.url.partition("?")
    for name, value in request.parameters.path.items():
        path = path.replace(f"{{{name}}}", quote(_to_text(value), safe=""))
    if any(segment in (".", "..") for segment in path.lower().replace("%2e", ".").split("/")):
        raise ActivityError('the path of url must not contain a "." or ".." segment', 400, retryable=False)
    pairs = [
        (name, _to_text(item))
        for name, value in request.parameters.query.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    safe = "/%:@!$&'()*+,;="
    query = "&".join(filter(None, (quote(query, safe), quote(request.query, safe), urlencode(pairs))))
    return f"{request.host.rstrip('/')}/{quote(path.lstrip('/'), safe)}" + (f"?{query}" if query else "")


def _encode_request(request: HttpRequest, ctx: Context) -> tuple[dict[str, str], bytes | None]:
    headers = {"user-agent": "async-http-client", "idempotency-key": ctx.idempotency_key}
    for name, context_header in (("x-trace-id", "my_trace_id"), ("x-correlation-id", "my_correlation_id")):
        if context_header in ctx.headers:
            headers[name] = ctx.headers[context_header]
    if re.fullmatch(r"[0-9a-f]{32}", trace := headers.get("x-trace-id", "")):
        headers["traceparent"] = f"00-{trace}-{os.urandom(8).hex()}-01"
    for name, value in request.headers.items():
        if value is not None and name.lower() not in _CONNECTION_HEADERS:
            headers[name.lower()] = re.sub(r"[\r\n]", "", _to_text(value))
    if request.body is None or isinstance(request.body, bytes):
        return headers, request.body
    if isinstance(request.body, dict) and "x-www-form-urlencoded" in headers.get("content-type", ""):
        return headers, urlencode({name: _to_text(value) for name, value in request.body.items()}).encode()
    headers.setdefault("content-type", "text/plain" if isinstance(request.body, str) else "application/json")
    return headers, _to_text(request.body).encode()


def _decode_response_body(content: bytes, content_type: str, charset: str | None) -> object:
    if content_type.endswith("json"):
        try:
            return msgspec.json.decode(content)
        except (msgspec.DecodeError, RecursionError):
            return content.decode(errors="replace") or None
    if content_type.startswith("text/") or content_type.endswith(("xml", "javascript")):
        return content.decode(charset or "utf-8", "replace")
    return content or None


def create_http_client(environment: Environment) -> Callable[..., Any]:
    hosts = get_declared_hosts(environment)

    @activity(ROUTE)
    async def send(request: HttpRequest, ctx: Context) -> Any:
        # aiohttp is imported lazily, because importing it takes longer than loading a typical app.
        import aiohttp
        from yarl import URL

        if not is_host_allowed(request.host, hosts):
            raise ActivityError(f"{request.host} is not listed under eventscript.hosts", 403, retryable=False)
        headers, body = _encode_request(request, ctx)
        ttl = headers.get("x-ttl", "")
        timeout_ms = max(1, int(ttl)) if re.fullmatch(r"[0-9]{1,9}", ttl) else DEFAULT_TIMEOUT_MS
        content = bytearray()
        try:
            async with aiohttp.request(
                request.method,
                URL(_build_url(request), encoded=True),
                headers=headers,
                cookies={name: _to_text(value) for name, value in request.cookies.items()},
                data=body,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout_ms / 1000),
            ) as response:
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise ActivityError(
                            f"the response of {request.host} has at least {len(content):,} bytes; "
                            f"the limit is {MAX_RESPONSE_BYTES >> 20} MiB",
                            502,
                        )
        except TimeoutError:
            raise ActivityError(f"Timeout for {timeout_ms} ms", 408) from None
        except aiohttp.ClientError as error:
            raise ActivityError(f"{request.host}: {error}", error_class="unavailable") from None
        response_headers = {name.lower(): value for name, value in response.headers.items()}
        ctx.reply(
            response.status,
            {name: value for name, value in response_headers.items() if name not in _CONNECTION_HEADERS},
        )
        return _decode_response_body(bytes(content), response.content_type, response.charset)

    return send
