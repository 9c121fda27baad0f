"""The `ledger` and `mapping` jobs in Quix Streams, with exactly-once processing.

Each job is one function, because every additional dataframe operation costs one call per event. JSON is handled
by orjson. An account is one row of the RocksDB store, which has a bloom filter by default.
"""

import gc
from typing import Any

from quixstreams import Application, State
from quixstreams.state.rocksdb import RocksDBOptions

from benchmarks.peers import arguments

Json = dict[str, Any]


def post_entry(entry: Json, state: State) -> Json:
    count, total = state.get("account", (0, 0))
    amount = entry["amount"]
    if entry["currency"] == "EUR" and amount <= 49_500 and total + amount >= -15_000:
        count += 1
        total += amount
        state.set("account", (count, total))
        return {"entry": entry["entry"], "count": count, "total": total}
    return {"entry": entry["entry"], "amount": amount}


def price_quote(request: Json) -> Json:
    order = request["order"]
    customer = request["customer"]
    subtotal = order["quantity"] * order["price"]
    discount, lane = (subtotal // 10, "review") if subtotal > 50_000 else (0, "automatic")
    return {
        "number": order["number"],
        "customer": {"name": f"{customer['first']} {customer['last']}", "country": customer["country"]},
        "subtotal": subtotal,
        "discount": discount,
        "total": subtotal - discount,
        "lane": lane,
        "campaign": request["tags"][0],
    }


def main() -> None:
    app = Application(
        arguments.BOOTSTRAP,
        consumer_group=arguments.NAME,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=arguments.COMMIT_S,
        consumer_poll_timeout=arguments.COMMIT_S,
        consumer_extra_config=arguments.CONSUMER_TUNING,
        producer_extra_config={**arguments.PRODUCER_TUNING, "partitioner": "murmur2"},
        state_dir=arguments.DATA_DIR,
        rocksdb_options=RocksDBOptions(compression_type="none", use_fsync=False),
        broker_availability_timeout=0,  # Otherwise Quix checks availability twice per event.
        loglevel="WARNING",
    )
    if arguments.JOB == "ledger":
        posted, declined = (
            app.topic(f"{arguments.OUTPUT_PREFIX}ledger.{kind}") for kind in ("posted", "declined")
        )
        outcomes = app.dataframe(app.topic(arguments.INPUT_PREFIX + "ledger.entry")).apply(
            post_entry, stateful=True
        )
        outcomes.to_topic(lambda outcome, _key, _time, _headers: posted if "total" in outcome else declined)
    else:
        quotes = app.dataframe(app.topic(arguments.INPUT_PREFIX + "quote")).apply(price_quote)
        quotes.to_topic(app.topic(arguments.OUTPUT_PREFIX + "quote.completed"))
    gc.freeze()
    gc.set_threshold(100_000)
    app.run()


if __name__ == "__main__":
    main()
