"""Middleware that authenticates requests and converts all errors to one JSON format.

If ``http.token`` is set, every request must present it. Otherwise the server listens on loopback, and the Host and
Origin checks protect it against cross-site requests and DNS rebinding from the user's browser.
"""

from __future__ import annotations

import hmac
import logging
from base64 import b64decode
from contextlib import suppress
from typing import TypeVar

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from streamflow.errors import LogUnavailable, StreamflowError
from streamflow.server.listener import is_loopback
from streamflow.server.responses import HttpError
from streamflow.settings import Http

H = TypeVar("H", bound=Handler)

logger = logging.getLogger("streamflow.server")

_PUBLIC = "streamflow_public"
_CROSS_ORIGIN = "streamflow_cross_origin"


def mark_public(handler: H) -> H:
    """Exempt ``handler`` from all access checks, as health probes require."""
    setattr(handler, _PUBLIC, True)
    return handler


def allow_cross_origin(handler: H) -> H:
    """Exempt ``handler`` from the same-origin check."""
    setattr(handler, _CROSS_ORIGIN, True)
    return handler


def create_middleware(http: Http) -> Middleware:
    @web.middleware
    async def guard_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            target = request.match_info.handler
            if not hasattr(target, _PUBLIC):
                _check_token(request, http.token) if http.token else _check_host(request)
                if not hasattr(target, _CROSS_ORIGIN):
                    _check_origin(request)
            if (request.content_length or 0) > http.body_bytes:
                raise web.HTTPRequestEntityTooLarge(http.body_bytes, request.content_length or 0)
            return await handler(request)
        except HttpError as http_error:
            return http_error.to_response()
        except web.HTTPError as error:
            return _convert_aiohttp_error(error, request, http).to_response()
        except web.RequestPayloadError:
            return HttpError(
                400,
                "invalid_body",
                "the request body is not encoded as its Content-Encoding or Transfer-Encoding header declares",
            ).to_response()
        except LogUnavailable as error:
            return HttpError(503, "unavailable", str(error), {hdrs.RETRY_AFTER: "1"}).to_response()
        except StreamflowError as error:
            return HttpError(400, "refused", str(error)).to_response()
        except (web.HTTPException, ConnectionError):
            raise
        except Exception:
            logger.exception("%s %s failed", request.method, request.rel_url.raw_path)
            return HttpError(
                500, "internal", "internal server error; see the server log for the cause"
            ).to_response()

    return guard_request


def _convert_aiohttp_error(error: web.HTTPError, request: web.Request, http: Http) -> HttpError:
    match error:
        case web.HTTPNotFound():
            return HttpError(404, "not_found", f"no route matches the path {request.path}")
        case web.HTTPMethodNotAllowed():
            allowed = ", ".join(sorted(error.allowed_methods))
            return HttpError(
                405,
                "method",
                f"{request.path} accepts {allowed}, not {request.method}",
                {hdrs.ALLOW: allowed},
            )
        case web.HTTPRequestEntityTooLarge():
            message = f"the request body exceeds http.body_bytes ({http.body_bytes:,})"
            if (request.content_length or 0) > http.body_bytes:  # Not so for a chunked or compressed body.
                message += f": Content-Length is {request.content_length:,}"
            return HttpError(413, "too_large", message)
        case _:
            return HttpError(error.status, "refused", error.text or error.reason)


def _check_token(request: web.Request, token: str) -> None:
    scheme, _, credentials = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    presented_token = credentials.strip().encode(errors="surrogateescape")
    if (
        scheme.lower() == "basic"
    ):  # Browsers use Basic authentication, with any user name and the token as password.
        with suppress(ValueError):
            presented_token = b64decode(presented_token).partition(b":")[2]
    if not hmac.compare_digest(presented_token, token.strip().encode()):
        challenge = {hdrs.WWW_AUTHENTICATE: 'Basic realm="streamflow"'}
        raise HttpError(
            401,
            "unauthorized",
            'missing or invalid token: send the header "Authorization: Bearer TOKEN"',
            challenge,
        )


def _check_host(request: web.Request) -> None:
    host = request.headers.get(hdrs.HOST, "localhost").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name):
        raise HttpError(403, "host", f'the Host header "{host}" must name localhost unless http.token is set')


def _check_origin(request: web.Request) -> None:
    """Reject cross-site browser requests, to which the browser would attach cached credentials."""
    origin = request.headers.get(hdrs.ORIGIN)
    site = request.headers.get("Sec-Fetch-Site")
    if site:
        follows_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        is_cross_site = site not in ("same-origin", "none") and not follows_link
    else:
        is_cross_site = origin is not None and origin.partition("://")[2] != request.headers.get(hdrs.HOST)
    if is_cross_site:
        header = f"Sec-Fetch-Site is {site[:60]!r}" if site else f"Origin is {(origin or '')[:60]!r}"
        raise HttpError(403, "origin", f"cross-origin requests to {request.path} are not allowed: {header}")
