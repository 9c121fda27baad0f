"""The `ledger` job in Faust, with orjson, uvloop, Faust's Cython modules, a RocksDB table and no web server."""

import asyncio
import gc
import logging

import faust
import orjson
import uvloop
from faust.transport.producer import ProducerBuffer

from benchmarks.peers import arguments

PARTITIONS = 4


def main() -> None:
    logging.disable(logging.WARNING)  # Otherwise Faust builds and discards two log records per event.
    ProducerBuffer.max_messages = 20_000  # Input pauses when more changelog records than this are unsent.
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    app = faust.App(
        arguments.NAME,
        broker=f"kafka://{arguments.BOOTSTRAP}",
        store="rocksdb://",
        datadir=arguments.DATA_DIR,
        loop=loop,
        processing_guarantee="exactly_once",
        broker_commit_interval=arguments.COMMIT_S,
        broker_check_crcs=False,  # This matches librdkafka's default.
        broker_max_poll_records=5000,
        stream_buffer_maxsize=20_000,
        stream_recovery_delay=0,
        producer_linger=0.02,
        producer_max_batch_size=512 << 10,
        topic_partitions=PARTITIONS,
        topic_disable_leader=True,
        table_key_index_size=1_000_000,
        table_standby_replicas=0,
        web_enabled=False,
        cython_optimizations=True,
    )
    raw = {"key_serializer": "raw", "value_serializer": "raw", "partitions": PARTITIONS}
    entries = app.topic(arguments.INPUT_PREFIX + "ledger.entry", **raw)
    posted = app.topic(arguments.OUTPUT_PREFIX + "ledger.posted", **raw)
    declined = app.topic(arguments.OUTPUT_PREFIX + "ledger.declined", **raw)
    accounts = app.Table("accounts", partitions=PARTITIONS, key_type=bytes, default=lambda: (0, 0))

    @app.agent(entries)
    async def post_entries(stream: faust.StreamT[bytes]) -> None:
        async for event in stream.events():
            key = event.key
            entry = orjson.loads(event.value)
            partition = event.message.partition
            count, total = accounts[key]
            amount = entry["amount"]
            if entry["currency"] == "EUR" and amount <= 49_500 and total + amount >= -15_000:
                accounts[key] = count, total = count + 1, total + amount
                topic = posted
                outcome = {"entry": entry["entry"], "count": count, "total": total}
            else:
                topic = declined
                outcome = {"entry": entry["entry"], "amount": amount}
            await topic.send(key=key, value=orjson.dumps(outcome), partition=partition)

    @app.task
    async def stop_monitoring() -> None:
        app.sensors.remove(app.monitor)  # Faust calls the monitor several times per event.

    app.finalize()
    gc.freeze()
    gc.set_threshold(100_000)
    faust.Worker(app, loglevel="warning", loop=loop, quiet=True).execute_from_commandline()


if __name__ == "__main__":
    main()
