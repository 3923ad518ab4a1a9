"""The supervisor's own log: a JSON object to a line, or plain text on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime


class Lines(logging.Formatter):
    """Both forms escape control characters, so that no message can pose as another line."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        fields = {name: value for name, value in getattr(record, "fields", {}).items() if value is not None}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            return json.dumps(entry | fields | ({"exception": trace} if trace else {}))
        words = [entry["time"], entry["level"], entry["message"], *(f"{k}={v}" for k, v in fields.items())]
        return "\n  ".join(line.encode("unicode_escape").decode() for line in (" ".join(words), *trace.splitlines()))


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Lines(as_json=not sys.stderr.isatty()))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk must not fill the log with complaints about the log
