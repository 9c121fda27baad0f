"""The HTTP server of ``streamflow run --http``.

Each route module has a function ``create_routes(context)`` that returns aiohttp route definitions. The middleware
in ``guards`` protects every handler that is not marked with ``guards.mark_public``.
"""
