"""Small apps for the tests of loading, scenarios, commands and the server."""

import textwrap

CHECKOUT = {
    "checkout.wiring.yaml": """
        hook: checkout
        steps:
          charge:
            activity: payments.Charge
            input: {amount: req.total}
            retry: {attempts: 3, initialInterval: 1s}
            startToClose: 10s
        result: {charge: charge.id}
        """,
    "activities.py": """
        import asyncio

        from streamflow import ActivityError, activity


        @activity("payments.Charge")
        async def charge(body: dict, ctx) -> dict:
            print("charging")
            if body["amount"] > 1000:
                raise ActivityError("card declined", status=402, retryable=False)
            if body["amount"] < 0:
                await asyncio.sleep(-body["amount"] / 1000)
            return {"id": f"ch-{ctx.key}"}
        """,
}

ORDERS = {
    "package.yaml": "name: orders\n",
    "schema.yaml": """
        name: orders
        initial_state: new
        states: [new, placed, paid, cancelled]
        terminal_states: [paid, cancelled]
        pins:
          inputs: {events: [order.placed, order.paid]}
          outputs: {events: [order.accepted, order.cancelled]}
        """,
    "entities.yaml": """
        order:
          total: {type: integer, initial: 0}
        """,
    "events.yaml": """
        order.placed: {total: integer}
        order.paid: {}
        order.accepted: {}
        order.cancelled: {}
        timer.unpaid: {}
        """,
    "nodes.yaml": """
        desk:
          id: desk
          execution_type: system_node
          subscribes_to: [order.placed, order.paid, timer.unpaid]
          produces: [order.accepted, order.cancelled]
          timers:
            - id: unpaid
              event: timer.unpaid
              delay: 15m
              start_on: "state:placed"
              cancel_on: "state:paid"
          event_handlers:
            order.placed:
              guard: {id: positive, check: payload.total > 0, on_fail: reject}
              data_accumulation: {writes: [total], source_event: order.placed}
              advances_to: placed
              emit: order.accepted
            order.paid: {advances_to: paid}
            timer.unpaid: {advances_to: cancelled, emit: order.cancelled}
        """,
}


def write_app(directory, *layers):
    """Write the files of ``layers``, each a dict from path to content, to ``directory``."""
    for files in layers:
        for name, content in files.items():
            file = directory / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(
                content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
            )
    return directory
