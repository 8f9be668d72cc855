"""Logs go to standard error: JSON lines, or plain text on a terminal."""

import json
import logging
import sys

from runguard.previews import mask
from runguard.settings import Settings
from runguard.times import iso

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = mask(record.getMessage())
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        trace = mask(self.formatException(record.exc_info)) if record.exc_info else None
        if self._as_json:
            line = {"at": iso(record.created), "level": record.levelname.lower(), "logger": record.name}
            return json.dumps(
                line | {"message": message} | fields | ({"trace": trace} if trace else {}), default=str
            )
        words = [
            f"{record.levelname.lower()}:",
            message,
            *(f"{name}={value}" for name, value in fields.items()),
        ]
        return " ".join(words) + (f"\n{trace}" if trace else "")


def configure_logging(settings: Settings) -> None:
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json))
    # Libraries stay at warnings, since their debug lines can hold headers and URLs.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("runguard").setLevel(settings.log_level.upper())
