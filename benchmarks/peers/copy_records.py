"""A baseline that uses only confluent-kafka to copy each record to another topic, in transactions."""

import time

from confluent_kafka import Consumer, KafkaException, Producer

from benchmarks.peers import arguments


def main() -> None:
    common = {"bootstrap.servers": arguments.BOOTSTRAP}
    group = {"group.id": arguments.NAME, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer({**common, **arguments.CONSUMER_TUNING, **group})
    # A commit confirms delivery, so delivery reports are needed only for errors.
    transactions = {"transactional.id": arguments.NAME, "delivery.report.only.error": True}
    producer = Producer({**common, **arguments.PRODUCER_TUNING, **transactions})
    producer.init_transactions()
    consumer.subscribe([arguments.INPUT_PREFIX + "ledger.entry"])
    produce = producer.produce
    topic = arguments.OUTPUT_PREFIX + "copy"
    while True:
        if not (messages := consumer.consume(2000, arguments.COMMIT_S)):
            continue
        producer.begin_transaction()
        commit_at = time.monotonic() + arguments.COMMIT_S
        while messages:
            for message in messages:
                if message.error():
                    raise KafkaException(message.error())
                produce(topic, message.value(), message.key())
            left_s = commit_at - time.monotonic()
            messages = consumer.consume(2000, left_s) if left_s > 0 else []
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    main()
