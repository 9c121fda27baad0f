"""Helpers that load an app from source text and supply scripted activity responses."""

from streamflow import App, activity, verify
from streamflow._core.values.values import pack_value, unpack_value
from streamflow.activity_protocol import ActivityFailure, ActivityResult

PENDING = object()
"""The response that leaves an activity request pending."""


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def verify_files(directory, files):
    return verify(write_files(directory, files))


def declare_activity(name, **options):
    return activity(name, **options)(lambda body: body)


def build_result(response):
    return (
        ActivityResult(0, failure=response)
        if isinstance(response, ActivityFailure)
        else ActivityResult(0, pack_value(response))
    )


class FlowTester:
    """Runs an app in the test driver, with scripted activities.

    Each response is a value, an `ActivityFailure`, `PENDING`, or a function of the request body that returns one.
    """

    def __init__(self, directory, files, responses, options=None):
        self.responses = responses
        self.requests = []
        activities = [declare_activity(name, **(options or {}).get(name, {})) for name in responses]
        self.app = App.load(write_files(directory, files), activities=activities)
        self.driver = self.app.driver(call=self._handle_request)

    def _handle_request(self, request):
        self.requests.append(request)
        response = self.responses[request.activity]
        response = response(unpack_value(request.body)) if callable(response) else response
        return None if response is PENDING else build_result(response)

    @property
    def calls(self):
        return [(request.activity, unpack_value(request.body)) for request in self.requests]

    @property
    def called_activities(self):
        return [request.activity for request in self.requests]

    @property
    def pending_steps(self):
        return [request.step for request in self.driver.pending]

    @property
    def outcome(self):
        """The pair ("completed" or "failed", data), or None while the run is in progress."""
        assert len(self.driver.events) <= 1
        return next(((event.type.rpartition(".")[2], event.data) for event in self.driver.events), None)

    def start_run(self, data=None, type="flow"):
        self.driver.send(type, "k", {} if data is None else data)
        return self.outcome

    def complete_request(self, step_or_index, response):
        """Complete the pending request that is selected by step name or by index."""
        index = self.pending_steps.index(step_or_index) if isinstance(step_or_index, str) else step_or_index
        self.driver.finish(self.driver.pending[index], build_result(response))
        return self.outcome

    def advance_time(self, duration):
        self.driver.advance(duration)
        return self.outcome

    def filter_history(self, kind):
        return [entry for entry in self.driver.history if entry["kind"] == kind]


def echo_body(body):
    return body


def respond_in_sequence(*responses):
    remaining = list(responses)
    return lambda body: remaining.pop(0)
