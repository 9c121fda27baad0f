"""A Kafka cluster of local JVM processes, whose nodes a test can stop, kill, pause and restart.

with Cluster(nodes=3) as cluster:
    cluster.nodes[0].kill()
    cluster.nodes[0].start()
"""

import atexit
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from devkit.cache import get_cached_directory
from devkit.commands import require_program, run_command
from devkit.kafka.server import KAFKA_VERSION, build_common_properties, wait_until_started
from devkit.ports import HOST, find_free_port

CLUSTER_ID = "c3RyZWFtZmxvdy1kZXZrZQ"
STOP_TIMEOUT_S = 60

FAST_STARTUP_JVM = ("-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
OPTIMIZED_JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")

Properties = Mapping[str, object]


def _build_java_command() -> list[str]:
    java = require_program("java")
    pom = Path(__file__).with_name("pom.xml")

    def fetch_jars(directory: Path) -> None:
        options = [f"-Dkafka.version={KAFKA_VERSION}", f"-DoutputDirectory={directory}"]
        run_command(require_program("mvn"), "-B", "-q", "-f", pom, *options, "dependency:copy-dependencies")

    jars = get_cached_directory("kafka", KAFKA_VERSION + pom.read_text(), fetch_jars)
    return [
        java,
        "-XX:-UsePerfData",
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
        "-cp",
        os.pathsep.join(sorted(map(str, jars.glob("*.jar")))),
    ]


def _build_fast_startup_options() -> list[str]:
    """Return JVM options for a fast start, including a class data archive recorded from a trial start."""

    def record_class_archive(directory: Path) -> None:
        with Cluster(
            jvm=[*FAST_STARTUP_JVM, f"-XX:ArchiveClassesAtExit={directory / 'classes.jsa'}"]
        ) as trial:
            trial.nodes[0].stop()

    java = _build_java_command()
    archive = get_cached_directory(
        "kafka-classes", str([java, Path(java[0]).resolve(), FAST_STARTUP_JVM]), record_class_archive
    )
    return [*FAST_STARTUP_JVM, f"-XX:SharedArchiveFile={archive / 'classes.jsa'}"]


class Node:
    """One Kafka server process. Its ports and data directory are preserved across restarts."""

    def __init__(self, node_id: int, directory: Path, ports: Mapping[str, int], java: Sequence[str]) -> None:
        self.id = node_id
        self.ports = ports
        self.config = directory / "server.properties"
        self.data = directory / "data"
        self.log = directory / "server.log"
        self._java = java
        self._process: subprocess.Popen[bytes] | None = None
        directory.mkdir(parents=True, exist_ok=True)

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._get_live_process().pid

    def get_address(self, listener: str = "PLAINTEXT") -> str:
        return f"{HOST}:{self.ports[listener]}"

    def start(self, *, wait: bool = True) -> None:
        """Start the process. In a multi-node cluster, it becomes ready only when a majority of nodes run."""
        if self.is_running:
            raise RuntimeError(f"node {self.id} is already running")
        with self.log.open("wb") as log:
            command = [*self._java, "kafka.Kafka", str(self.config)]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        wait_until_started(self.log.read_text, lambda: self.is_running)

    def stop(self) -> None:
        """Shut the node down gracefully, which transfers its partition leaderships."""
        process = self._get_live_process()
        process.terminate()
        process.send_signal(signal.SIGCONT)
        process.wait(STOP_TIMEOUT_S)

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def restart(self) -> None:
        if self.is_running:
            self.stop()
        self.start()

    def pause(self) -> None:
        """Suspend the process with SIGSTOP. Its connections stay open, but it does not respond."""
        self._get_live_process().send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._get_live_process().send_signal(signal.SIGCONT)

    def _get_live_process(self) -> subprocess.Popen[bytes]:
        if self._process is None or not self.is_running:
            raise RuntimeError(f"node {self.id} is not running")
        return self._process


class Cluster:
    """Kafka nodes that run from the Maven artifacts, each as both broker and controller.

    `properties` overrides entries of each node's server.properties. `listeners` maps the names of additional
    listeners to their security protocols, and `get_address(name)` returns their addresses. `format_args` are
    passed to `kafka-storage format`, for example `--add-scram`. `jvm` replaces the fast start-up JVM options.
    Data is temporary unless `directory` is set, in which case a later cluster can reuse it.
    """

    def __init__(
        self,
        nodes: int = 1,
        *,
        port: int | None = None,
        properties: Properties | None = None,
        listeners: Mapping[str, str] | None = None,
        format_args: Sequence[str] = (),
        jvm: Sequence[str] | None = None,
        directory: Path | None = None,
    ) -> None:
        self._java = [*_build_java_command(), *(_build_fast_startup_options() if jvm is None else jvm)]
        self._format_args = format_args
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._is_persistent = directory is not None
        self._directory = directory or Path(tempfile.mkdtemp(prefix="kafka-"))
        self.nodes: list[Node] = []
        atexit.register(self.close)
        for index in range(nodes):
            ports = {name: find_free_port() for name in self._protocols}
            if port is not None:
                ports["PLAINTEXT"] = port + index
            self.nodes.append(Node(index + 1, self._directory / str(index + 1), ports, self._java))
        for node in self.nodes:
            settings = {**self._build_properties(node), **(properties or {})}
            node.config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    @property
    def bootstrap(self) -> str:
        return self.get_address("PLAINTEXT")

    def get_address(self, listener: str) -> str:
        return ",".join(node.get_address(listener) for node in self.nodes)

    def __enter__(self) -> Self:
        try:
            for node in self.nodes:
                options = ["-t", CLUSTER_ID, "-c", str(node.config), "--ignore-formatted", *self._format_args]
                run_command(*self._java, "kafka.tools.StorageTool", "format", *options)
            for node in self.nodes:
                node.start(wait=False)
            for node in self.nodes:
                node.wait_until_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Terminate every node, and delete the data directory unless it is persistent."""
        atexit.unregister(self.close)
        for node in self.nodes:
            if self._is_persistent and node.is_running:
                with suppress(subprocess.TimeoutExpired):
                    node.stop()  # After an unclean shutdown, the next start would recover every log segment.
            node.kill()
        if not self._is_persistent:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _build_properties(self, node: Node) -> dict[str, object]:
        urls = {name: f"{name}://{node.get_address(name)}" for name in self._protocols}
        return {
            **build_common_properties(len(self.nodes)),
            "node.id": node.id,
            "log.dirs": node.data,
            "controller.quorum.voters": ",".join(f"{n.id}@{n.get_address('CONTROLLER')}" for n in self.nodes),
            "listeners": ",".join(urls.values()),
            "advertised.listeners": ",".join(urls.values()),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
        }
