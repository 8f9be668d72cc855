"""What a batch of spans shows of how its agents are instrumented, for the Set-up page."""

from collections.abc import Sequence

from runguard.accounts.setup.status import SetupStatus
from runguard.otel.spans import AgentSpan


def note_export(setup_status: SetupStatus, app_uid: str, spans: Sequence[AgentSpan]) -> None:
    if not spans:
        return
    calls = [span for span in spans if span.kind in ("model", "tool")]
    # Where a trace records arguments, a tool without any may just take none.
    recording = {span.trace_id for span in calls if span.call and not span.missing_switch}
    switches = {
        span.missing_switch for span in calls if span.missing_switch and span.trace_id not in recording
    }
    setup_status.exported(app_uid, bool(calls), bool(recording), switches)
