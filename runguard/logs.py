"""Logs go to standard error: JSON lines, or plain text on a terminal."""

import json
import logging
import sys
from urllib.parse import quote, unquote

from runguard.common.masking.redact import MASK, mask, mask_name
from runguard.common.redis_url import read_redis_url, split_url
from runguard.common.times import iso
from runguard.settings import Settings

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
# A shorter password is often a word, such as "postgres", which masking it everywhere would give away.
_SHORTEST_SECRET = 10
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, secrets: list[str]) -> None:
        super().__init__()
        self._as_json = as_json
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        level, message = record.levelname.lower(), self._masked(record.getMessage().rstrip())
        fields = {
            name: value if value is None or isinstance(value, int | float) else self._masked(str(value), name)
            for name, value in vars(record).items()
            if name not in _STANDARD_ATTRIBUTES
        }
        trace = self._masked(self.formatException(record.exc_info)) if record.exc_info else None
        if self._as_json:
            line = {"at": iso(record.created), "level": level, "logger": record.name, "pid": record.process}
            return json.dumps(line | {"message": message} | fields | ({"trace": trace} if trace else {}))
        words = [f"{level}:", message, *(f"{name}={value}" for name, value in fields.items())]
        return " ".join(words).translate(_ESCAPES) + (f"\n{trace}" if trace else "")

    def _masked(self, text: str, field: str = "") -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return mask_name(text) if field.endswith("_id") else mask(text)  # an id may look like a key


def configure_logging(settings: Settings) -> None:
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json, _secrets(settings)))
    # Libraries stay at warnings, since their debug lines can hold headers and URLs.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("runguard").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)


def _secrets(settings: Settings) -> list[str]:
    """The server's own, which are masked even where no pattern would recognise them."""
    urls = [settings.redis_url, settings.database_url, *(named.url for named in settings.upstreams.values())]
    urls += [url for name, url in settings if name.endswith("_upstream")]
    passwords = [split_url(url).password or "" for url in urls if url]
    secrets = {*passwords, *map(unquote, passwords)}
    if settings.redis_url is not None:
        password = read_redis_url(settings.redis_url).sentinel_login.get("password", "")
        secrets.update((password, quote(password, safe="")))
    if settings.secret_key is not None:
        secrets.update(key.strip() for key in settings.secret_key.get_secret_value().split(","))
    if settings.oidc_client_secret is not None:
        secrets.add(settings.oidc_client_secret.get_secret_value())
    return sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)
