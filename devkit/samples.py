"""Archives this release's stored data for compatibility tests: ``python -m devkit.samples [HOST:PORT]``.

A sample is one archive in tests/audit/samples, named after the release. It contains the app, an embedded data
directory, the records of the app's internal Kafka topics, and the expected state of each key.
"""

from __future__ import annotations

import json
import shutil
import sys
import uuid
from base64 import b64encode
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from devkit.archives import write_archive
from devkit.broker import start_broker
from streamflow import App
from streamflow.audit.json_values import to_json_compatible
from streamflow.log.kafka import reading
from streamflow.log.kafka.kafka_log import KafkaLog
from streamflow.runtime.journal import RELEASE

TESTS = Path(__file__).parents[1] / "tests" / "audit"
ROLES = ("app", "journal", "snapshots", "inbox", "dead-letters")
EVENTS = [
    ("order.placed", "open", {"total": 40}),
    ("order.placed", "done", {"total": 70}),
    ("order.paid", "done", {}),
    ("order.split", "open", {"ways": 0}),
    ("order.split", "unplaced", {}),
    ("booking", "booking", {"n": 1}),
    ("review", "review", {"n": 2}),
    ("parcel", "parcel", {"n": 5}),
    ("label", "label", {"n": 3}),
    ("sale", "sale", {"n": 7}),
    ("quote", "quote", {"n": 4}),
]


def exercise_app(app: App) -> dict[str, Any]:
    """Process ``EVENTS``, leave a redrive request in the inbox, and return the states and dead letters."""
    for number, (type, key, data) in enumerate(EVENTS):
        app.send(type, key, data, id=f"e{number}")
    app.worker().run(until_idle=True)
    app.redrive()
    return {
        "states": {key: to_json_compatible(app.state(key)) for _, key, _ in EVENTS},
        "letters": [[letter.reason, letter.type] for letter in app.dead_letters()],
    }


def read_internal_records(app: App) -> list[dict[str, Any]]:
    def encode_base64(content: bytes | str | None) -> str | None:
        return None if content is None else b64encode(content).decode()

    with KafkaLog(app.settings, app.version) as log:
        roles = {log.internal_topics[role]: role for role in ROLES}
        metadata = log.topics.describe_topics(roles)
        partitions = [(name, number) for name in roles for number in range(metadata[name].partition_count)]
        messages = chain.from_iterable(
            reading.read_batches(
                log.clients, log.fetch_start_offsets(partitions), log.fetch_end_offsets(partitions)
            )
        )
        return [
            {
                "role": roles[message.topic()],
                "partition": message.partition(),
                "key": encode_base64(message.key()),
                "value": encode_base64(message.value()),
                "headers": [[name, encode_base64(value)] for name, value in message.headers() or ()],
            }
            for message in messages
        ]


def create_sample(target: Path, bootstrap: str) -> None:
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) / "sample"
        shutil.copytree(TESTS / "app", directory / "app", ignore=shutil.ignore_patterns("__pycache__", ".*"))
        embedded = exercise_app(App.load(directory / "app", data_dir=str(directory / "data")))
        name = f"sample-{uuid.uuid4().hex[:8]}"
        settings = {"kafka": bootstrap, "name": name, "shards": 2, "topics": {"prefix": f"{name}."}}
        app = App.load(directory / "app", data_dir=str(Path(temporary_directory) / "disk"), **settings)
        kafka = exercise_app(app) | {"records": read_internal_records(app)}
        (directory / "facts.json").write_text(json.dumps({"embedded": embedded, "kafka": kafka}))
        write_archive(directory, target)


def main(bootstrap: str | None = None) -> None:
    target = TESTS / "samples" / f"{RELEASE}.tar.xz"
    target.parent.mkdir(exist_ok=True)
    with nullcontext(bootstrap) if bootstrap else start_broker() as address:
        create_sample(target, address)
    print(f"{target.name}: {target.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:2])
