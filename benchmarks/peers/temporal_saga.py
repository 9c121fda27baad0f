"""The `saga` job on Temporal, with async activities, eager starts and dispatch, cached workflows and no sandbox.

The option `local` selects local activities. They are cheaper, but their results are sent to the server in one
batch afterwards, so a crash repeats activities that had already completed.
"""

import asyncio
import gc
from datetime import timedelta
from typing import Any

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.apps.saga import shop
from benchmarks.apps.saga.shop import Json
from benchmarks.peers import arguments, checkouts

IN_FLIGHT = 50
TIMEOUT = timedelta(seconds=60)


@activity.defn
async def reserve_stock(body: Json) -> Json:
    return shop.reserve_stock(body)


@activity.defn
async def charge_payment(body: Json) -> Json:
    return shop.charge_payment(body)


@activity.defn
async def ship_order(body: Json) -> Json:
    try:
        return shop.ship_order(body)
    except shop.NoCarrierError as error:
        raise ApplicationError(str(error), non_retryable=True) from None


@activity.defn
async def refund_payment(body: Json) -> Json:
    return shop.record_undo("refund", body)


@activity.defn
async def release_stock(body: Json) -> Json:
    return shop.record_undo("release", body)


async def call_activity(step: Any, body: Json) -> Json:
    execute = workflow.execute_local_activity if "local" in arguments.OPTIONS else workflow.execute_activity
    return await execute(step, body, start_to_close_timeout=TIMEOUT)


@workflow.defn
class Checkout:
    @workflow.run
    async def run(self, request: Json) -> Json:
        reservation = await call_activity(reserve_stock, {"order": request["order"], "sku": request["sku"]})
        payment = await call_activity(
            charge_payment, {"order": request["order"], "amount": request["amount"]}
        )
        try:
            shipment = await call_activity(
                ship_order, {"country": request["country"], "reservation": reservation["id"]}
            )
        except (ActivityError, ApplicationError) as error:
            await call_activity(refund_payment, payment)
            await call_activity(release_stock, reservation)
            return checkouts.build_failure((error.cause or error).message)
        return {"payment": payment["id"], "tracking": shipment["tracking"]}


async def main() -> None:
    client = await Client.connect(arguments.SERVER)
    worker = Worker(
        client,
        task_queue=arguments.NAME,
        workflows=[Checkout],
        activities=[reserve_stock, charge_payment, ship_order, refund_payment, release_stock],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_workflow_tasks=4 * IN_FLIGHT,
        max_concurrent_activities=4 * IN_FLIGHT,
    )
    slots = asyncio.Semaphore(IN_FLIGHT)

    async def run_checkout(key: str, request: Json) -> None:
        options = {"id": key, "task_queue": arguments.NAME, "request_eager_start": True}
        checkouts.publish_outcome(key, await client.execute_workflow(Checkout.run, request, **options))
        slots.release()

    requests = checkouts.consume_requests()
    gc.freeze()
    async with worker, asyncio.TaskGroup() as tasks:
        while await slots.acquire():
            tasks.create_task(run_checkout(*await asyncio.to_thread(next, requests)))


if __name__ == "__main__":
    uvloop.run(main())
