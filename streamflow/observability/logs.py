"""Configures logging to standard error, as text or as one JSON object per line."""

from __future__ import annotations

import json
import logging
import re
import sys
from typing import Any

from streamflow.durations import format_time
from streamflow.settings import Settings

_SHARD_PREFIX_PATTERN = re.compile(r"shard (\d+)\b")
_STANDARD_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    """Formats a log record as JSON. Each key of the ``extra`` argument becomes a field."""

    def __init__(self, app: str) -> None:
        super().__init__()
        self._app = app

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        line: dict[str, Any] = {
            "time": format_time(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "app": self._app,
            "pid": record.process,
            "message": message,
        }
        if record.name == "streamflow" and (shard := _SHARD_PREFIX_PATTERN.match(message)):
            line["shard"] = int(shard[1])
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        if trace := sys.modules.get("opentelemetry.trace"):
            span = trace.get_current_span().get_span_context()
            if span.is_valid:
                line |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        extra = {
            name: value
            for name, value in vars(record).items()
            if name not in {*_STANDARD_RECORD_ATTRIBUTES, *line}
        }
        return json.dumps(line | extra, default=str, skipkeys=True)


def configure_logging(settings: Settings) -> None:
    monitor = settings.monitor
    logging.getLogger("streamflow").setLevel(monitor.log_level.upper())
    if monitor.log_format == "json":
        logging.captureWarnings(True)
        for handler in logging.getLogger().handlers:
            handler.setFormatter(JsonFormatter(settings.name))


def write_json_message(message: str, level: int = logging.INFO) -> bool:
    """Write ``message`` as a JSON log line, regardless of the log level. Return ``False`` if the format is text."""
    handlers = [
        handler for handler in logging.getLogger().handlers if isinstance(handler.formatter, JsonFormatter)
    ]
    for handler in handlers:
        handler.handle(logging.LogRecord("streamflow", level, "", 0, message.strip(), None, None))
    return bool(handlers)
