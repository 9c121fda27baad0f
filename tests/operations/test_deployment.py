"""Tests the Helm chart against a real Kubernetes API server, and validates the Compose file."""

import json
import subprocess
from contextlib import ExitStack
from textwrap import dedent

import pytest
import yaml

from tests.operations.cluster import run_helm, start_api_server, start_pod
from tests.operations.support import (
    CHART,
    REPOSITORY_ROOT,
    TALLY,
    consume_records,
    http_get,
    make_unique_name,
    produce_records,
)

EXAMPLES = sorted((CHART / "ci").glob("*-values.yaml"))
OPERATORS = [
    ("monitoring.coreos.com", "v1", "ServiceMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
    ("keda.sh", "v1alpha1", "ScaledObject"),
]


@pytest.fixture(scope="module")
def api(tool, certificates, tmp_path_factory):
    """An API server with schemaless custom resource definitions for the kinds in `OPERATORS`."""
    with start_api_server(tool, tmp_path_factory.mktemp("kubernetes"), certificates) as api:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for group, version, kind in OPERATORS:
            names = {"kind": kind, "plural": f"{kind.lower()}s"}
            versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
            spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
            definition = {"metadata": {"name": f"{names['plural']}.{group}"}, "spec": spec}
            api("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        yield api


def create_restricted_namespace(api):
    name = make_unique_name("shop")
    api(
        "/api/v1/namespaces",
        {"metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )
    return name


def get_stateful_set(api, namespace):
    [stateful_set] = api(f"/apis/apps/v1/namespaces/{namespace}/statefulsets")["items"]
    return stateful_set


@pytest.fixture
def render(tool, tmp_path):
    def render_chart(values):
        (tmp_path / "values.json").write_text(json.dumps(values))
        result = run_helm(
            tool("helm"), tmp_path, "template", "orders", CHART, "-n", "shop", "-f", tmp_path / "values.json"
        )
        manifests = list(filter(None, yaml.safe_load_all(result.stdout)))
        return {entry["kind"]: entry for entry in manifests} | (
            {"all": manifests} if manifests else {}
        ), result.stderr

    return render_chart


@pytest.mark.parametrize("values", [CHART / "values.yaml", *EXAMPLES], ids=lambda path: path.stem)
def test_chart_lints_and_installs_and_its_pods_are_admitted_as_restricted(api, values):
    assert "0 chart(s) failed" in api.run_helm("lint", "--strict", CHART, "-f", values)
    namespace = create_restricted_namespace(api)
    api.run_helm("install", "orders", CHART, "-n", namespace, "-f", values)

    spec = get_stateful_set(api, namespace)["spec"]
    template = spec["template"]
    for claim in spec.get("volumeClaimTemplates", ()):
        name = claim["metadata"]["name"]
        template["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    template["metadata"]["name"] = "orders-0"
    admitted = api(f"/api/v1/namespaces/{namespace}/pods", template)
    assert admitted["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    [budget] = api(f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets")["items"]
    assert budget["spec"]["selector"]["matchLabels"].items() <= admitted["metadata"]["labels"].items()


@pytest.mark.kafka
def test_pods_form_consumer_group_across_upgrade_and_rollback(api, secured, certificates, tmp_path):
    namespace, name = create_restricted_namespace(api), make_unique_name("tally")
    secret = {
        "password": secured.password,
        "ca.crt": (certificates / "ca.crt").read_text(),
        "token": "api-hush",
    }
    api(f"/api/v1/namespaces/{namespace}/secrets", {"metadata": {"name": "orders"}, "stringData": secret})
    files = {path: dedent(text) for path, text in TALLY.items()}
    files |= {"activities/__init__.py": "", "streamflow.yaml": f"topics: {{prefix: {name}.}}"}
    security = {"mechanism": "SCRAM-SHA-512", "username": "app"}
    security |= {"password": {"name": "orders", "key": "password"}, "ca": {"name": "orders", "key": "ca.crt"}}

    def deploy_release(action, files):
        values = {
            "app": {"files": files},
            "kafka": {"bootstrap": secured.scram["bootstrap"], "security": security},
        }
        values["http"] = {"enabled": True, "token": {"name": "orders", "key": "token"}}
        (tmp_path / "values.json").write_text(json.dumps(values))
        api.run_helm(action, name, CHART, "-n", namespace, "-f", tmp_path / "values.json")
        return get_stateful_set(api, namespace)["spec"]["template"]

    def get_shards(running):
        return {shard["shard"] for shard in running.get_status()["workers"][0]["shards"]}

    def replace_pods(*templates):
        """Terminates each pod with SIGTERM, as a kubelet does, and restarts it on the same volume."""
        for running in pods:
            running.process.terminate()
        assert [running.process.wait(60) for running in pods] == [0] * len(pods)
        pods[:] = [
            stack.enter_context(
                start_pod(api, namespace, template, f"{name}-{number}", tmp_path / str(number))
            )
            for number, template in enumerate(templates)
        ]
        for running in pods:
            running.wait_until(lambda running=running: running.passes("startup"))
        pods[0].wait_until(
            lambda: all(entry.passes("readiness") and len(get_shards(entry)) == 2 for entry in pods)
        )

    def increment_all_keys():
        produce_records(secured.open, f"{name}.added", [(f"k{n}", {"n": 1}) for n in range(20)])
        sent.append(20)
        return sorted(
            json.loads(entry.value())["total"]
            for entry in consume_records(secured.open, f"{name}.totalled", sum(sent))
        )[-20:]

    pods, sent = [], []
    with ExitStack() as stack:
        first = deploy_release("install", files)
        assert not any(
            entry in api.run_helm("get", "all", name, "-n", namespace)
            for entry in (secured.password, "api-hush")
        )
        replace_pods(first, first)
        owned = list(map(get_shards, pods))
        assert owned[0] | owned[1] == {0, 1, 2, 3}
        assert all(entry.passes("liveness") for entry in pods)
        assert increment_all_keys() == [1] * 20
        state = f"{pods[0].urls['http']}/v1/state/k7"
        assert http_get(state)[0] == 401
        assert json.loads(http_get(state, Authorization="Bearer api-hush")[1])["fields"] == {"total": 1}
        assert {json.loads(line)["app"] for line in pods[0].read_log().splitlines()} == {name}

        second = deploy_release(
            "upgrade", files | {"nodes.yaml": files["nodes.yaml"].replace("payload.n", "payload.n * 100")}
        )
        replace_pods(second, second)
        assert list(map(get_shards, pods)) == owned
        assert increment_all_keys() == [101] * 20

        api.run_helm("rollback", name, "-n", namespace)
        back = get_stateful_set(api, namespace)["spec"]["template"]
        assert back == first
        replace_pods(back, back)
        assert increment_all_keys() == [102] * 20

        # A pod of the rolled-back release that restarts late must not reactivate its version.
        [late] = [
            entry["valueFrom"]["configMapKeyRef"]
            for entry in second["spec"]["containers"][0]["env"]
            if entry["name"] == "STREAMFLOW_REVISION"
        ]
        assert late["key"] not in api(f"/api/v1/namespaces/{namespace}/configmaps/{late['name']}")["data"]


@pytest.mark.parametrize(("shards", "workers", "max_replicas"), [(16, 2, 8), (5, 2, 3), (1, 1, 2)])
def test_autoscaling_is_limited_to_one_worker_per_shard(render, shards, workers, max_replicas):
    scaling = {"enabled": True, "prometheusUrl": "http://prometheus:9090"}
    manifests, _ = render({"shards": shards, "workers": workers, "autoscaling": scaling})
    assert manifests["ScaledObject"]["spec"]["maxReplicaCount"] == max_replicas
    assert "replicas" not in manifests["StatefulSet"]["spec"]


def test_release_alerts_are_valid_and_select_only_its_app(render, tool, tmp_path):
    rules = render({"alerts": {"enabled": True}})[0]["PrometheusRule"]["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    subprocess.run([tool("promtool"), "check", "rules", tmp_path / "rules.yaml"], check=True)
    for rule in rules["groups"][0]["rules"]:
        assert rule["expr"].count("streamflow_") == rule["expr"].count('{namespace="shop", app="orders"') > 0


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"replica": 3}, "replica"),
        ({"shards": 0}, "shards"),
        ({"kafka": {"security": {"password": "hush"}}}, "password"),
        ({"kafka": {"security": {"password": {"name": "orders"}}}}, "key"),
        ({"http": {"enabled": True}}, "needs http.token"),
        (
            {"settings": {"kafka": {"properties": {"sasl.password": "hush"}}}},
            "would put a secret in the manifest",
        ),
        (
            {"app": {"files": {"streamflow.yaml": "kafka:\n  security:\n    password: hush"}}},
            "contains a secret",
        ),
        ({"app": {"files": {"streamflow.yaml": 'http: {token: "hush"}'}}}, "contains a secret"),
        ({"app": {"files": {"streamflow.yaml": "http:\n  token: ${TOKEN:-hush}"}}}, "contains a secret"),
        ({"app": {"files": {"streamflow.yaml": "schema_registry: {url: 'http://u:hush@r'}"}}}, "a secret"),
        ({"app": {"files": {"streamflow.yaml": "http:\n  token:\n    hush"}}}, "contains a secret"),
        ({"settings": {"kafka": {"properties": {"sasl.oauthbearer.config": "key=hush"}}}}, "a secret"),
        ({"kafka": {"security": {"tokenUrl": "https://u:hush@login/token"}}}, "a secret"),
        ({"autoscaling": {"prometheusUrl": "http://u@prometheus"}}, "prometheusUrl"),
        ({"app": {"files": {"../nodes.yaml": ""}}}, "nodes.yaml"),
    ],
)
def test_invalid_chart_values_are_rejected(render, values, expected_message):
    manifests, stderr = render(values)
    assert not manifests and expected_message in stderr and "hush" not in stderr


def test_app_files_are_mounted_unchanged(render):
    text = '\ufeff  a: "{{ policy.x }}"\r\n\tb: é # password: ${PASSWORD}\n\n'
    files = {
        "a.yaml": text,
        "streamflow.yaml": 'http:\n  token: "${TOKEN}"\nkafka: {security: {token_url: x}}',
    }
    manifests, stderr = render({"app": {"files": files}})
    mounts = manifests["StatefulSet"]["spec"]["template"]["spec"]["containers"][0]["volumeMounts"]
    assert {"/app/a.yaml", "/app/streamflow.yaml"} <= {mount["mountPath"] for mount in mounts}, stderr
    assert files in [entry["data"] for entry in manifests["all"] if entry["kind"] == "ConfigMap"]


def test_compose_file_is_valid_and_service_references_resolve(tool, tmp_path):
    environment = {"HOME": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    command = [tool("docker-compose"), "config", "--format", "json"]
    services = json.loads(
        subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, check=True, capture_output=True).stdout
    )["services"]

    mounts = {
        entry["target"]: entry["source"]
        for service in services.values()
        for entry in service.get("volumes", ())
        if entry["type"] == "bind"
    }
    for target, source in mounts.items():
        (tmp_path / target[1:]).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / target[1:]).write_text((REPOSITORY_ROOT / source).read_text())
    config = tmp_path / "etc/prometheus/prometheus.yml"
    subprocess.run([tool("promtool"), "check", "config", config], check=True)
    [job] = yaml.safe_load(config.read_text())["scrape_configs"]
    assert job["static_configs"][0]["targets"] == [
        f"{name}:9464" for name in services if name.startswith("worker")
    ]
    assert services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"] in mounts
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }


def test_dockerfile_copy_sources_exist_and_are_not_ignored():
    included = [
        line[1:]
        for line in (REPOSITORY_ROOT / ".dockerignore").read_text().splitlines()
        if line.startswith("!")
    ]
    copies = [
        line.split()[1:-1]
        for line in (REPOSITORY_ROOT / "Dockerfile").read_text().splitlines()
        if line.startswith("COPY") and "--from" not in line
    ]
    assert copies
    for source in (source for sources in copies for source in sources):
        assert list(REPOSITORY_ROOT.glob(source)) and source.startswith(tuple(included)), source
