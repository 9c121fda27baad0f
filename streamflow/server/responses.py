"""JSON responses, and the exception that produces an error response."""

from __future__ import annotations

from aiohttp import web
from aiohttp.typedefs import LooseHeaders

from streamflow._core.values.json_writer import to_json


class HttpError(Exception):
    """An exception that the middleware converts to a JSON error response."""

    def __init__(self, status: int, code: str, message: str, headers: LooseHeaders | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers

    def to_response(self) -> web.Response:
        message = str(self).encode(errors="replace").decode()
        body = {"type": "error", "status": self.status, "code": self.code, "message": message}
        return make_json_response(body, self.status, self.headers)


def make_json_response(value: object, status: int = 200, headers: LooseHeaders | None = None) -> web.Response:
    return web.Response(
        body=to_json(value) + b"\n", status=status, headers=headers, content_type="application/json"
    )
