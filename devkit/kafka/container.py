"""A single Kafka broker in a Docker container."""

from collections.abc import Iterator
from contextlib import contextmanager

from devkit.kafka.server import KAFKA_VERSION, build_common_properties, wait_until_started
from devkit.ports import HOST


def is_docker_available() -> bool:
    import docker  # type: ignore[import-untyped]

    try:
        return bool(docker.from_env(timeout=3).ping())
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def start_container(port: int) -> Iterator[str]:
    from testcontainers.core.container import DockerContainer

    settings = {
        **build_common_properties(1),
        "node.id": 1,
        "controller.quorum.voters": "1@localhost:9093",
        "listeners": "CLIENTS://:9092,CONTROLLER://localhost:9093,PLAINTEXT://localhost:9094",
        "advertised.listeners": f"CLIENTS://{HOST}:{port},PLAINTEXT://localhost:9094",
        "listener.security.protocol.map": "CLIENTS:PLAINTEXT,CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT",
    }
    container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}")
    container.with_bind_ports(9092, (HOST, port))  # type: ignore[arg-type]  # Docker accepts (host, port).
    for name, value in settings.items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    with container:
        wait_until_started(
            lambda: b"".join(container.get_logs()).decode(), lambda: container.status != "exited"
        )
        yield f"{HOST}:{port}"
