"""Routes that list the shared entities of processes: records, accounts, reservations, alerts and devices."""

from __future__ import annotations

from aiohttp import web

from streamflow.errors import StreamflowError
from streamflow.program.library.listings import LISTINGS, Listing, build_record_listing
from streamflow.server.context import ServerContext
from streamflow.server.responses import HttpError, make_json_response

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
_REBALANCE_HINT = "a shard may be moving between workers"


def create_routes(context: ServerContext) -> list[web.RouteDef]:
    async def read_listing(request: web.Request, listing: Listing, name: str | None) -> web.Response:
        if name is not None:
            entities = await context.await_result(
                context.client.scan_entities(listing.prefix + name, None, 1), _REBALANCE_HINT
            )
            if not entities or entities[0]["part"] != listing.prefix + name:
                raise HttpError(404, "not_found", f'no {listing.noun} "{name}" exists')
            return make_json_response(listing.format_fields(entities[0]["fields"]))
        after = request.query.get("after")
        limit = _parse_limit(request.query.get("limit", str(DEFAULT_PAGE_SIZE)))
        page = context.client.scan_entities(
            listing.prefix, listing.prefix + after if after else None, limit + 1
        )
        entities = await context.await_result(page, _REBALANCE_HINT)
        next_cursor = (
            entities[limit - 1]["part"].removeprefix(listing.prefix) if len(entities) > limit else None
        )
        return make_json_response(
            {
                "items": [listing.format_fields(entity["fields"]) for entity in entities[:limit]],
                "next": next_cursor,
            }
        )

    async def get_listing(request: web.Request) -> web.Response:
        return await read_listing(
            request, LISTINGS[request.match_info["kind"]], request.match_info.get("name")
        )

    async def get_records(request: web.Request) -> web.Response:
        model = request.match_info["model"]
        name = request.match_info.get("name")
        try:
            listing = build_record_listing(model, context.app.version.bundle.config)
        except StreamflowError as error:
            raise HttpError(404, "unknown_model", str(error)) from None
        return await read_listing(request, listing, name and name.removeprefix(f"{model}:"))

    paths = {f"/v1/{{kind:{'|'.join(LISTINGS)}}}": get_listing, "/v1/records/{model}": get_records}
    return [
        web.get(path + name_suffix, handler)
        for path, handler in paths.items()
        for name_suffix in ("", "/{name:.+}")
    ]


def _parse_limit(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 5 and 1 <= int(text) <= MAX_PAGE_SIZE):
        raise HttpError(
            400, "invalid_limit", f'limit must be an integer from 1 to {MAX_PAGE_SIZE:,}, got "{text}"'
        )
    return int(text)
