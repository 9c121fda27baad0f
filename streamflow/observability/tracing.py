"""Creates OpenTelemetry spans for events that have a W3C trace context, and for the activities that they cause.

Outputs have the unchanged context of their input, because replay must reproduce them. These spans, and those of
downstream services, are therefore all children of the producer's span.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from streamflow._core.base.records import Kind, unpack_records
from streamflow.activities.context import Context
from streamflow.activities.invocation import ActivityInvoker
from streamflow.activity_protocol import ActivityRequest, ActivityResult
from streamflow.records import CounterLabel

if TYPE_CHECKING:
    from streamflow.app import App
    from streamflow.runtime.worker import Worker

_TRACE_HEADERS = ("traceparent", "tracestate")
_extract_context = TraceContextTextMapPropagator().extract
_tracer = trace.get_tracer("streamflow")


@contextmanager
def enable_tracing(app: App) -> Iterator[None]:
    """Enable tracing. Enter this context before creating a worker. An existing tracer provider is reused."""
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider):
        resource = Resource.create({"service.name": app.settings.name}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
    invocations = app.activities.invokers
    for name, invocation in invocations.items():
        invocations[name] = _TracedInvocation(invocation.declaration, app.settings.limits.run_bytes)
    try:
        yield
    finally:
        if isinstance(provider, TracerProvider):
            provider.force_flush(5000)


def trace_events(worker: Worker) -> None:
    """Create a span for each traced event. The span covers the commit that includes the event."""
    group = worker.settings.name

    def record_event_spans(counts: Mapping[CounterLabel, int], duration_ms: int, journal: bytes) -> None:
        if b"traceparent" not in journal:
            return
        end_ms = worker.clock.read_wall_ms()
        for record in unpack_records(journal):
            trace_headers = {
                name: value.decode("latin-1")
                for name, value in record.headers
                if value and name in _TRACE_HEADERS
            }
            if record.kind != Kind.EVENT or not trace_headers:
                continue
            parent = _extract_context(trace_headers)
            if not trace.get_current_span(parent).get_span_context().is_valid:
                continue
            attributes: dict[str, str | int] = {"streamflow.event.type": record.type}
            if record.partition >= 0:
                attributes |= {
                    "messaging.system": "kafka",
                    "messaging.operation.type": "process",
                    "messaging.consumer.group.name": group,
                    "messaging.destination.name": record.topic or record.type,
                    "messaging.destination.partition.id": str(record.partition),
                    "messaging.kafka.offset": record.offset,
                }
            start_ns = (end_ms - duration_ms) * 1_000_000
            kind = trace.SpanKind.CONSUMER
            span = _tracer.start_span(f"process {record.type}", parent, kind, attributes, start_time=start_ns)
            span.end(end_ms * 1_000_000)

    worker.commit_listeners.append(record_event_spans)


class _TracedInvocation(ActivityInvoker):
    """Makes a span current while the activity runs, so that instrumented calls in the activity are its children."""

    def invoke_sync(self, request: ActivityRequest, context: Context | None) -> ActivityResult:
        if not request.trace:
            return super().invoke_sync(request, context)
        with _start_activity_span(request, request.trace) as span:
            return _record_result_status(span, super().invoke_sync(request, context))

    async def invoke_async(self, request: ActivityRequest, context: Context | None) -> ActivityResult:
        if not request.trace:
            return await super().invoke_async(request, context)
        with _start_activity_span(request, request.trace) as span:
            return _record_result_status(span, await super().invoke_async(request, context))


def _start_activity_span(
    request: ActivityRequest, trace_headers: Mapping[str, str]
) -> AbstractContextManager[trace.Span]:
    attributes = {f"streamflow.{name}": getattr(request, name) for name in ("run", "step", "attempt")}
    return _tracer.start_as_current_span(
        request.activity, _extract_context(trace_headers), attributes=attributes
    )


def _record_result_status(span: trace.Span, result: ActivityResult) -> ActivityResult:
    if failure := result.failure:
        span.set_attribute("error.type", failure.code or str(failure.status))
        span.set_status(trace.StatusCode.ERROR, failure.message)
    return result
