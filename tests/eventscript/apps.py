"""Helpers that build Event Script apps and call their flows the way the HTTP server does."""

import json
import re
from urllib.parse import parse_qsl, urlsplit

import yaml


def make_task(name, execution="end", process="no.op", input=(), output=(), **fields):
    return {
        "name": name,
        "description": "A task",
        "process": process,
        "input": list(input),
        "output": list(output),
        "execution": execution,
        **fields,
    }


def make_flow(*tasks, id="main", ttl="30s", exception=None, **fields):
    head = {"id": id, "description": "A flow", "ttl": ttl, **({"exception": exception} if exception else {})}
    return {"flow": head, "first.task": tasks[0]["name"], "tasks": list(tasks), **fields}


def make_mapping_flow(*rules, output=("result -> output.body",), **fields):
    """Build a single-task flow that responds with the body built by the input `rules`."""
    return make_flow(make_task("map", input=rules, output=output), **fields)


def write_app(directory, flows, files=None, options=None):
    documents = {f"flows/{number}.yml": flow_document for number, flow_document in enumerate(flows)}
    documents["flows.yaml"] = {"flows": [name.removeprefix("flows/") for name in documents]}
    if options:
        documents["streamflow.yaml"] = {"eventscript": options}
    for name, content in (documents | (files or {})).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = yaml.safe_dump(content, sort_keys=False, width=1000)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def run_to_outcome(app, data=None, event="main", **options):
    """Run the flow `event` to its end. Return "completed" or "failed", and the final event's data."""
    driver = app.driver()
    (final_event,) = driver.send(event, "k", {} if data is None else data, **options) + driver.advance("1d")
    return final_event.type.rpartition(".")[2], final_event.data


def run_to_result(app, data=None, **options):
    kind, value = run_to_outcome(app, data, **options)
    assert kind == "completed", value
    return value


def run_to_failure(app, data=None, **options):
    kind, value = run_to_outcome(app, data, **options)
    assert kind == "failed", value
    return value


def get_findings(app, severity):
    return [(finding.code, finding.message) for finding in app.findings if finding.severity == severity]


def send_request(app, driver, line, body=None, headers=None, timeout_ms=20_000):
    """Send `line` (`GET /path?query`) to its endpoint. Advance the clock until a reply or `timeout_ms`."""
    method, url = line.split()
    url = urlsplit(url)
    for endpoint in app.version.program.endpoints:
        match = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", endpoint.path), url.path)
        if match and method in endpoint.methods:
            break
    else:
        raise LookupError(line)
    http_metadata = {
        "method": method,
        "path": url.path,
        "params": match.groupdict(),
        "query": dict(parse_qsl(url.query)),
        "headers": headers or {},
        "ip": "127.0.0.1",
    }
    reply_count = len(driver.replies)
    reply = driver.call(endpoint.event, "caller", body, {"streamflow-http": json.dumps(http_metadata)})
    for _ in range(0 if reply else timeout_ms // 100):
        driver.advance(100)
        if driver.replies[reply_count:]:
            return driver.replies[reply_count]
    return reply
