"""RunGuard's own spans. Only `sdk` imports OpenTelemetry, and it is loaded only if spans are wanted."""

import logging
import os
from urllib.parse import urlsplit

from runguard.tracing.spans import Tracer

log = logging.getLogger(__name__)


def start_tracer() -> Tracer | None:
    """Platforms set these variables for all their programs, so one that is wrong does not keep RunGuard down."""
    name, endpoint = _exporter_variable("ENDPOINT")
    exporters = set(_variable("OTEL_TRACES_EXPORTER").lower().replace(",", " ").split()) or {"otlp"}
    if not endpoint or "none" in exporters or _variable("OTEL_SDK_DISABLED").lower() == "true":
        return None
    try:
        if "otlp" not in exporters:
            raise ValueError("OTEL_TRACES_EXPORTER: it must be otlp or none.")
        _check_protocol()
        _check_endpoint(name, endpoint)
        from runguard.tracing.sdk import SdkTracer

        url = endpoint if "TRACES" in name else f"{endpoint.removesuffix('/')}/v1/traces"
        return SdkTracer(url, _exporter_variable("HEADERS"), _exporter_variable("CERTIFICATE")[1])
    except ValueError as error:
        log.error("No spans are sent. %s", error)
        return None


def _check_protocol() -> None:
    name, protocol = _exporter_variable("PROTOCOL")
    if protocol.lower() not in ("", "http/protobuf"):
        raise ValueError(
            f"{name}: RunGuard speaks only http/protobuf. Set that, and name the collector's HTTP port, usually 4318."
        )


def _check_endpoint(name: str, endpoint: str) -> None:
    try:
        parts = urlsplit(endpoint)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # its text may quote a password
        is_valid = False
    if not is_valid:
        raise ValueError(f"{name}: it must be a URL that begins with http:// or https://.")


def _exporter_variable(suffix: str) -> tuple[str, str]:
    """Its name and value. The one for traces comes before the one for all signals."""
    own = f"OTEL_EXPORTER_OTLP_TRACES_{suffix}"
    name = own if _variable(own) else f"OTEL_EXPORTER_OTLP_{suffix}"
    return name, _variable(name)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
