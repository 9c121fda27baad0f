"""Helpers shared by the fault tests."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from devkit.chaos.environment import JAVA_PARTITIONER, admin, get_now_ms
from devkit.chaos.load import LoadGenerator, build_payment
from devkit.chaos.model import OUTPUTS, Model
from devkit.polling import TIMEOUT_S, wait_until
from streamflow._core.shard import views
from streamflow.compiler.planner import ProgramCache
from streamflow.log import open_log
from streamflow.runtime.recovery import ShardRecovery
from streamflow.store.memory import MemoryStore
from streamflow.store.rocks import RocksStoreFactory

ORDERS = Path(__file__).parents[2] / "flows" / "orders"
MINUTE_MS = 60_000
# With static membership, a restarted worker does not wait for the session of its predecessor to expire.
STATIC_MEMBERSHIP = {"instance_id": "only"}


def build_fault_command(fault, number):
    return ["tests.faults.sabotage", fault, str(number)]


def run_concurrently(case, *arguments):
    """Call `case` with each argument on its own thread, because cases mostly wait for the broker."""
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(case, arguments))


def run_worker_until_idle(environment, data_directory="a", **options):
    worker = environment.start_worker(data_directory, "--until-idle", **options)
    assert worker.wait(TIMEOUT_S) == 0, worker.read_log()
    return worker


def configure_topic(environment, topic, settings):
    entries = [
        admin.ConfigEntry(name, str(value), incremental_operation=admin.AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    resource = admin.ConfigResource(
        admin.ResourceType.TOPIC, environment.prefix + topic, incremental_configs=entries
    )
    environment.admin.incremental_alter_configs([resource])[resource].result()

    def has_new_values():
        [description] = environment.admin.describe_configs([resource]).values()
        return all(description.result()[name].value == str(value) for name, value in settings.items())

    wait_until(has_new_values)  # The broker applies the change after the controller has acknowledged it.


def read_snapshot_rows(environment):
    return [(record.key, record.data) for record in environment.open_reader("snapshots").read_to_end()]


@contextmanager
def recover_shards(app, data_directory=None):
    """Yield the app's shards, recovered from a worker's stores in `data_directory`, or from the log alone."""
    with ExitStack() as stack:
        log = stack.enter_context(open_log(app.settings, app.version))
        directory = (
            data_directory / "store-0" if data_directory else Path(stack.enter_context(TemporaryDirectory()))
        )
        assert directory.is_dir()
        recovery, shards = ShardRecovery(log, ProgramCache(app.version), None, 16 << 20), []
        for index in range(log.shard_count):
            state_manager = recovery.recover_shard(index, RocksStoreFactory(16), directory / f"shard-{index}")
            stack.callback(state_manager.store.close)
            shards.append(state_manager.shard)
        yield shards


def read_recovered_entities(app, data_directory=None):
    with recover_shards(app, data_directory) as shards:
        return [entity for shard in shards for entity in views.list_entities(shard)]


def read_replayed_entities(app):
    """Return the entities after replaying the complete journal, which verifies the digest of every entry."""
    with open_log(app.settings, app.version) as log:
        recovery = ShardRecovery(log, ProgramCache(app.version), None, 16 << 20)
        state_managers = [recovery.open_shard(index, MemoryStore()) for index in range(log.shard_count)]
        for state_manager in state_managers:
            state_manager.replay_journal()
        return [
            entity for state_manager in state_managers for entity in views.list_entities(state_manager.shard)
        ]


class Workload:
    """Sends generated input to the chaos app, and checks the outputs that a consumer reads against the model."""

    def __init__(self, environment, keys=50, **weights):
        self.environment, self.model = environment, Model()
        self._load = LoadGenerator(Random(1), weights or {"tally": 1}, keys, both_topics=False)
        self._reader, self._observed_count = environment.open_reader(*OUTPUTS), 0

    def send_inputs(self, count, partitioner=JAVA_PARTITIONER):
        inputs, time_ms = self._load.generate_inputs(count), get_now_ms()
        for event in inputs:
            self.model.record_input(event, time_ms)
        self.environment.send_events(
            [(event.type, event.key, event.value, time_ms) for event in inputs], partitioner
        )
        return inputs

    def send_payments(self, orders):
        self.environment.send_events(
            [(payment.type, payment.key, payment.value) for payment in map(build_payment, orders)]
        )
        for order in orders:
            self.model.record_payment(order.key, get_now_ms())

    def count_output_types(self):
        return Counter(record.type for record in self._reader.records)

    def wait_for_outputs(self, ignored_prefixes=()):
        def has_all_outputs():
            self._observe_outputs(self._reader.read_available())
            return all(
                description.startswith(ignored_prefixes) for description in self.model.list_missing_outputs()
            )

        try:
            wait_until(has_all_outputs)
        except TimeoutError as error:
            letters = [letter.message for letter in self.environment.app.dead_letters()]
            error.add_note(f"missing: {self.model.list_missing_outputs()[:50]}\ndead letters: {letters[:5]}")
            raise

    def find_violations(self, unknown=()):
        self._observe_outputs(self._reader.read_to_end())
        for effect in self.environment.read_effects():
            self.model.record_effect(*effect)
        return self.model.collect_problems(unknown)

    def _observe_outputs(self, records):
        for record in records[self._observed_count :]:
            self.model.record_output(record.type, record.key, record.data, record.time_ms)
        self._observed_count = len(records)
