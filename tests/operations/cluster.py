"""A real Kubernetes API server, and a minimal kubelet substitute that runs a pod's container as a process."""

import json
import os
import re
import secrets
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from base64 import b64decode
from contextlib import contextmanager

from devkit.polling import TIMEOUT_S
from devkit.ports import find_free_port
from tests.operations.support import http_get, start_process


class KubernetesApi:
    def __init__(self, helm, directory, certificates, port, token):
        self._helm, self._url, self._token = helm, f"https://127.0.0.1:{port}", token
        context = ssl.create_default_context(cafile=certificates / "ca.crt")
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {
                    "name": "test",
                    "cluster": {"server": self._url, "certificate-authority": str(certificates / "ca.crt")},
                }
            ],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._directory = directory
        (directory / "kubeconfig").write_text(json.dumps(config))

    def __call__(self, path, body=None):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        request = urllib.request.Request(self._url + path, body and json.dumps(body).encode(), headers)
        try:
            with self._opener.open(request, timeout=TIMEOUT_S) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise OSError(error.read().decode()) from None

    def get_if_exists(self, path):
        try:
            return self(path)
        except OSError:
            return None

    def run_helm(self, *arguments):
        result = run_helm(self._helm, self._directory, *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout


def run_helm(program, directory, *arguments):
    """Runs helm with access only to the cluster in the kubeconfig file of `directory`."""
    environment = {"HOME": str(directory), "KUBECONFIG": str(directory / "kubeconfig")}
    return subprocess.run(
        [program, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=TIMEOUT_S
    )


@contextmanager
def start_api_server(tool, directory, certificates):
    clients, peers = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    port, token = find_free_port(), secrets.token_hex()
    (directory / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    etcd = {
        "data-dir": directory / "etcd",
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
    }
    server = {
        "etcd-servers": clients,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": directory,
        "tls-cert-file": certificates / "server.crt",
        "tls-private-key-file": certificates / "server.key",
        "token-auth-file": directory / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://127.0.0.1:{port}",
        "service-account-key-file": certificates / "stranger.crt",
        "service-account-signing-key-file": certificates / "stranger.key",
        "service-cluster-ip-range": "10.0.0.0/24",
    }

    def start_program(program, options):
        return start_process(
            [tool(program), *(f"--{name}={value}" for name, value in options.items())],
            directory / f"{program}.log",
        )

    api = KubernetesApi(tool("helm"), directory, certificates, port, token)
    with start_program("etcd", etcd), start_program("kube-apiserver", server) as running:
        running.wait_until(lambda: api.get_if_exists("/api/v1/namespaces/default/services/kubernetes"))
        yield api


@contextmanager
def start_pod(api, namespace, template, name, root):
    """Runs the container with its paths mapped under `root` and its ports mapped to free loopback ports."""
    spec = template["spec"]
    [container] = spec["containers"]
    ports = {entry["name"]: (entry["containerPort"], find_free_port()) for entry in container["ports"]}

    def read_resource_data(kind, name):
        data = api(f"/api/v1/namespaces/{namespace}/{kind}/{name}").get("data", {})
        return {key: b64decode(value).decode() for key, value in data.items()} if kind == "secrets" else data

    def map_to_host(text):
        for container_port, host_port in ports.values():
            text = text.replace(f"0.0.0.0:{container_port}", f"127.0.0.1:{host_port}")
        return f"{root}{text}" if text.startswith("/") else text

    volumes = {entry["name"]: entry for entry in spec["volumes"]}
    for mount in container["volumeMounts"]:
        volume, files = volumes.get(mount["name"], {}), {}
        if "configMap" in volume:
            files = read_resource_data("configmaps", volume["configMap"]["name"])
        for source in volume.get("projected", {}).get("sources", ()):
            secret = read_resource_data("secrets", source["secret"]["name"])
            files |= {item["path"]: secret[item["key"]] for item in source["secret"]["items"]}
        mount_directory = root / mount["mountPath"].lstrip("/")
        if "subPath" in mount:
            mount_directory, files = mount_directory.parent, {mount_directory.name: files[mount["subPath"]]}
        mount_directory.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (mount_directory / file).write_text(text)

    env = {"TMPDIR": map_to_host("/tmp"), "PYTHONDONTWRITEBYTECODE": "1"}
    for variable in container["env"]:
        match variable.get("valueFrom"):
            case None:
                value = map_to_host(re.sub(r"\$\$", "$", variable["value"]))
            case {"fieldRef": {"fieldPath": "metadata.name"}}:
                value = name
            case {"secretKeyRef": reference}:
                value = read_resource_data("secrets", reference["name"])[reference["key"]]
            case {"configMapKeyRef": {"optional": True} as reference}:
                value = read_resource_data("configmaps", reference["name"]).get(reference["key"])
        env |= {} if value is None else {variable["name"]: value}

    env["PATH"] = os.path.dirname(sys.executable)
    command = [*container["command"], *(map_to_host(argument) for argument in container["args"])]
    assert "0.0.0.0" not in " ".join(command)
    with start_process(command, root / "log", env, cwd=root) as running:
        running.urls = {port: f"http://127.0.0.1:{host_port}" for port, (_, host_port) in ports.items()}
        running.url = running.urls["monitor"]

        def check_probe(kind):
            probe = container[f"{kind}Probe"]["httpGet"]
            return http_get(running.urls[probe["port"]] + probe["path"])[0] == 200

        running.passes = check_probe
        yield running
