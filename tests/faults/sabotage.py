"""Runs the CLI with one injected fault: `python -m tests.faults.sabotage FAULT NUMBER run ...`."""

import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue

from confluent_kafka import Producer
from rocksdict import DbClosedError

from streamflow.cli import main
from streamflow.log.embedded import EmbeddedShardWriter
from streamflow.log.kafka import shard_writer
from streamflow.records import read_wall_clock_ms
from streamflow.runtime.activity_dispatcher import ActivityDispatcher
from streamflow.runtime.clock import Clock
from streamflow.runtime.state_manager import ShardStateManager
from streamflow.runtime.worker import Worker
from streamflow.store.rocks import RocksStoreFactory


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def pause_process():
    os.kill(os.getpid(), signal.SIGSTOP)


def do_nothing(_):
    return None


def wrap_method(owner, name, call_number, before=do_nothing, after=do_nothing, when=lambda *_: True):
    """Run `before` and `after` around call `call_number` of the method, counting only calls that satisfy `when`."""
    original, calls = getattr(owner, name), count(1)

    def call_with_hooks(self, *arguments):
        if not when(*arguments) or next(calls) != call_number:
            return original(self, *arguments)
        before(self)
        result = original(self, *arguments)
        after(self)
        return result

    setattr(owner, name, call_with_hooks)


def wrap_commit(call_number, **hooks):
    shard_writer.Producer = type("Wrapped", (Producer,), {})
    wrap_method(shard_writer.Producer, "commit_transaction", call_number, **hooks)


def kill_after_produce(call_number):
    wrap_commit(call_number, before=lambda producer: (producer.flush(), kill_process()))


def wrap_matching_commit(predicate, call_number, fault):
    """Call `fault` when a commit that matches `predicate` is written and its transaction is still open."""
    armed = threading.local()

    def arm_fault(_):
        armed.now = True

    wrap_method(shard_writer.KafkaShardWriter, "commit", call_number, before=arm_fault, when=predicate)
    wrap_commit(1, before=lambda producer: (producer.flush(), fault()), when=lambda *_: hasattr(armed, "now"))


def kill_during_checkpoint(call_number):
    """Kill during a checkpoint that has outputs. The stores are flushed first, to expose a premature write."""
    stores, open_store = [], RocksStoreFactory.open_store

    def open_and_track_store(*arguments, **options):
        stores.append(open_store(*arguments, **options))
        return stores[-1]

    def flush_and_kill():
        for store in stores:
            with suppress(DbClosedError):
                store._database.flush()
        kill_process()

    RocksStoreFactory.open_store = open_and_track_store
    wrap_matching_commit(lambda commit: commit.rows and commit.published, call_number, flush_and_kill)


def pause_during_commit_on_signal(_):
    """After each SIGUSR1, pause the process in its next commit, with the transaction still open."""
    requests = SimpleQueue()
    signal.signal(signal.SIGUSR1, lambda *_: requests.put(None))

    class PausingProducer(Producer):
        def commit_transaction(self, *arguments):
            with suppress(Empty):
                requests.get_nowait()
                self.flush()
                # The signal goes to this thread, so that it stops before the commit.
                signal.raise_signal(signal.SIGSTOP)
            return super().commit_transaction(*arguments)

    shard_writer.Producer = PausingProducer


def kill_during_timer_commit(call_number):
    wrap_matching_commit(lambda commit: b"order.due" in commit.published, call_number, kill_process)


def pause_during_timer_commit(call_number):
    wrap_matching_commit(lambda commit: b"order.due" in commit.published, call_number, pause_process)


def pause_before_charge(call_number):
    def has_charge_request(_, requests):
        return any(request.activity == "charge" for request in requests)

    wrap_method(
        ActivityDispatcher,
        "start_requests",
        call_number,
        before=lambda _: pause_process(),
        when=has_charge_request,
    )


def kill_after_commit(call_number):
    wrap_commit(call_number, after=lambda _: kill_process())


def kill_before_store_write(call_number):
    wrap_method(ShardStateManager, "write_checkpoint", call_number, before=lambda _: kill_process())


def kill_after_store_write(call_number):
    wrap_method(ShardStateManager, "write_checkpoint", call_number, after=lambda _: kill_process())


def kill_before_embedded_commit(call_number):
    wrap_method(EmbeddedShardWriter, "commit", call_number, before=lambda _: kill_process())


def kill_after_embedded_commit(call_number):
    wrap_method(EmbeddedShardWriter, "commit", call_number, after=lambda _: kill_process())


def occupy_descriptors(descriptor_count):
    """Open `descriptor_count` files, under a soft limit that leaves too few descriptors for several shards."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor_count + 64, hard_limit))
    for _ in range(descriptor_count):
        os.open(os.devnull, os.O_RDONLY)


def set_clock_back(minutes):
    Worker.__init__.__kwdefaults__["clock"] = Clock(lambda: read_wall_clock_ms() - minutes * 60_000)


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
    main(sys.argv[3:])
