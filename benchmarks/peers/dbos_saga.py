"""The `saga` job on DBOS. A thread pool calls the workflow directly, which is cheaper than a queue or asyncio."""

import gc
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS, SetWorkflowID

from benchmarks.apps.saga import shop
from benchmarks.apps.saga.shop import Json
from benchmarks.peers import arguments, checkouts

THREADS = 2

reserve_stock, charge_payment, ship_order, record_undo = (
    DBOS.step()(step) for step in (shop.reserve_stock, shop.charge_payment, shop.ship_order, shop.record_undo)
)


@DBOS.workflow()
def execute_checkout(request: Json) -> Json:
    reservation = reserve_stock({"order": request["order"], "sku": request["sku"]})
    payment = charge_payment({"order": request["order"], "amount": request["amount"]})
    try:
        shipment = ship_order({"country": request["country"], "reservation": reservation["id"]})
    except shop.NoCarrierError as error:
        record_undo("refund", payment)
        record_undo("release", reservation)
        return checkouts.build_failure(str(error))
    return {"payment": payment["id"], "tracking": shipment["tracking"]}


def run_checkout(key: str, request: Json) -> None:
    with SetWorkflowID(key):
        checkouts.publish_outcome(key, execute_checkout(request))


def main() -> None:
    DBOS(config={"name": "saga", "system_database_url": arguments.SERVER, "log_level": "WARNING"})
    DBOS.launch()
    gc.freeze()
    with ThreadPoolExecutor(THREADS) as threads:
        for key, request in checkouts.consume_requests():
            threads.submit(run_checkout, key, request).add_done_callback(lambda done: done.result())


if __name__ == "__main__":
    main()
