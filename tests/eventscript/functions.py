"""Activities that implement the routes referenced by the flows of the public corpus.

The fixed error texts, such as "Demo Exception", are those of Mercury's test functions. ``test_corpus`` asserts them.
"""

from collections import defaultdict

from streamflow import ActivityError, activity

STORES = defaultdict(dict)
"""The key-value store of the external state machine, by trace id."""
ARRIVALS = []


@activity("pojo.echo")
def echo_with_headers(body, ctx):
    ctx.reply(headers=ctx.headers)
    return body


@activity("abort.request")
@activity("wildcard.conversion")
@activity("auto.start.demo")
def echo_body(body):
    return body


@activity("simple.decision")
def is_true(body):
    return body["decision"] == "true"


@activity("numeric.decision")
def parse_decision_number(body):
    return int(body["decision"])


@activity("sequential.one")
def build_person(body):
    return {"user": body["user"], "sequence": int(body["sequence"])}


@activity("decision.case")
def set_loop_flags(body):
    if "exception" in body:
        raise ActivityError(body["exception"], 400)
    if "increment" in body:
        body["n"] += 1
    for threshold, flag in (("continue", "continue"), ("break", "quit"), ("jump", "jump")):
        if threshold in body and int(body[threshold]) == body.get("n"):
            body[flag] = True
    return body


@activity("exception.simulator")
def simulate_exception(body, ctx):
    if "exception" in ctx.headers:
        raise ActivityError("Simulated Exception", int(ctx.headers["exception"]))
    if "accept" not in body:
        return body
    if body.get("attempt", 0) != int(body["accept"]):
        raise ActivityError("Demo Exception", 400)
    return {"attempt": body["attempt"]}


@activity("v1.ext.state.machine")
def update_key_value_store(body, ctx):
    store, key = STORES[ctx.headers["my_trace_id"]], ctx.headers["key"]
    match ctx.headers["type"]:
        case "put":
            store[key] = [*store.get(key, []), body["data"]] if key == "append" else body["data"]
        case "remove":
            store.pop(key, None)
    return store.get(key)


@activity("file.vault")
def compare_files(body):
    matched = all(body[f"binary{kind}"].decode() == body[f"text{kind}"] for kind in ("", "_resource"))
    return body | {"matched": matched, "binary": b"binary", "list": ["hello", "world"]}


@activity("greeting.test")
def build_greeting(body, ctx):
    match body.get("exception"):
        case "custom":
            ctx.reply(status=400)
            return {"error": "non-standard-format"}
        case "409":
            raise ActivityError(f"simulated failure: exception is {body['exception']}", 409)
        case str():
            raise ActivityError("just a test", 403)
    ctx.reply(201, {"demo": "test-header"})
    header_names = {"demo1": "demo", "demo2": "user", "demo3": "x-flow-id", "my_cid": "my_correlation_id"}
    headers = {field: ctx.headers.get(name) for field, name in header_names.items()}
    return {"user": body["user"], "greeting": body["greeting"], "original": body, **headers}


@activity("v1.hello.exception")
def describe_error(body):
    if body["status"] == 409:
        raise ActivityError("Demonstrate throwing exception at top level", 400)
    return {"type": "error", "status": body["status"], "message": body["message"]}


@activity("begin.parallel.test")
def clear_arrivals(body):
    ARRIVALS.clear()


@activity("parallel.task")
def record_arrival(body):
    ARRIVALS.append(body["from"])
    return body | {"decision": len(ARRIVALS) == 2}


@activity("retry.decision")
def decide_retry(body):
    attempts = body.get("attempts", 0) + 1
    return {"attempts": attempts, "retry": attempts < 3, "lastStatus": body["status"]}


ALL = [
    *(
        echo_with_headers,
        echo_body,
        is_true,
        parse_decision_number,
        build_person,
        set_loop_flags,
        simulate_exception,
        update_key_value_store,
    ),
    *(compare_files, build_greeting, describe_error, clear_arrivals, record_arrival, decide_retry),
]
