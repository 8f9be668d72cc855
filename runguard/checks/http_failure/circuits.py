"""Which answers open and close a circuit. This state is stored, so fields are only ever added at the end."""

from msgspec import Struct, field

from runguard.checks.base import Reply, Turn
from runguard.checks.http_failure.settings import HttpFailureSettings
from runguard.checks.rate_limits import Wait, is_rate_limit
from runguard.wire import digest, label

_CIRCUITS_KEPT = 48
_REJECTED_KEPT = 16
_FAILED_CALLS_KEPT = 12
# Changing the request cannot fix these: credentials, payment, time-outs, rate limits and blocks.
_ABOUT_THE_SERVICE = frozenset({401, 402, 403, 407, 408, 429, 444, 451, 499})
# Not found, conflict and gone. A healthy run can get these for many records in a row.
_ABOUT_ONE_RECORD = frozenset({404, 409, 410})
# How many changed requests may get an identical rejection, beyond `max_consecutive`.
_SPARE_CORRECTIONS = 3


class Circuit(Struct, array_like=True):
    tool: str
    host: str
    calls: int = 0
    failures: int = 0
    in_a_row: int = 0
    last_status: int | None = None
    opened_at: float | None = None  # reset at each probe
    probing: bool = False
    opened_by: str = ""  # the id of the step whose report opened it
    opened_in: int | None = None  # a digest of the run that `opened_at` fell in
    request: int | None = None  # None: it covers every call of the tool to the host
    rejection: int = 0  # a digest of the latest rejection's status and text
    equal_rejections: int = 0
    failed_calls: list[tuple[int, int]] = field(default_factory=list)  # the latest: each one's run and number
    wait: Wait | None = None  # rate limits are counted here, and not among the failures
    refused_in_wait: bool = False
    # Every result of this tool at this host, to show to people. The rules' own counts leave some out.
    results: int = 0
    failed_results: int = 0

    def note_failed(self, reply: Reply, turn: Turn) -> None:
        if reply.number is not None:
            self.failed_calls = [*self.failed_calls[1 - _FAILED_CALLS_KEPT :], (_run_of(turn), reply.number)]

    def failed_in_run(self, turn: Turn) -> list[int]:
        return [number for run, number in self.failed_calls if run == _run_of(turn)]

    def open(self, turn: Turn) -> None:
        self.opened_at, self.opened_in, self.opened_by = turn.now, digest(turn.run_epoch), turn.id

    def start_probe(self, turn: Turn) -> None:
        self.opened_at, self.opened_in, self.probing = turn.now, digest(turn.run_epoch), True

    def close(self) -> None:
        self.calls = self.failures = 0
        self.opened_at, self.probing, self.failed_calls = None, False, []

    def wait_left(self, turn: Turn, settings: HttpFailureSettings) -> float:
        """Seconds for which a rate limit still keeps it open. A probe may go sooner, as after any failure."""
        wait = self.wait
        if wait is None or wait.answers < settings.max_consecutive or self.opened_at is not None:
            return 0
        if settings.cooldown_seconds is not None:
            return max(min(wait.until, wait.noted_at + settings.cooldown_seconds) - turn.now, 0)
        return 0 if wait.noted_at < turn.run_started_at else max(wait.until - turn.now, 0)

    def opened_before_run(self, turn: Turn) -> bool:
        """Only runs started after the circuit opened may probe, or two runs could alternate for ever."""
        if self.opened_at is None or self.opened_in == digest(turn.run_epoch):
            return False
        return self.opened_at <= turn.run_started_at


class HttpFailureState(Struct):
    circuits: list[Circuit] = field(default_factory=list)  # least recently used first
    saw_http: bool = False
    saw_failure: bool = False
    rejected: list[Circuit] = field(default_factory=list)  # circuits of single requests, same order

    def over(self, tool: str | None, host: str, request: int | None) -> list[Circuit]:
        """The circuits that apply to a call: the service's, and the request's own if that is open."""
        service, own = _find(self.circuits, tool, host), _find(self.rejected, tool, host, request)
        found = [service] if service else []
        return [*found, own] if own and own.opened_at is not None else found

    def forgive(self, statuses: list[int]) -> None:
        """Drop the circuits whose last status the policy now ignores."""
        self.rejected = [circuit for circuit in self.rejected if circuit.last_status not in statuses]
        self.circuits = [circuit for circuit in self.circuits if circuit.last_status not in statuses]


def _run_of(turn: Turn) -> int:
    return digest(turn.run_epoch) & 0xFFFF  # short, because many are stored


def record_reply(state: HttpFailureState, reply: Reply, turn: Turn, settings: HttpFailureSettings) -> None:
    result = reply.result
    is_http = result.http_error or result.status_code is not None
    if (result.error and not is_http) or result.never_ran:
        return  # it says nothing about the service
    status = result.status_code or 0
    failed = (result.http_error or status >= 400) and status not in settings.ignore_statuses
    state.saw_http |= is_http
    state.saw_failure |= failed
    service = _touch_service(state, reply)
    service.results += 1
    service.failed_results += failed
    if failed:
        service.note_failed(reply, turn)
    if failed and is_rate_limit(result):
        _count_wait(service, reply, turn, settings)
        return
    is_rejection = failed and 400 <= status < 500 and status not in _ABOUT_THE_SERVICE
    if is_rejection or not failed:
        service.wait = None
    if is_rejection:
        _count_against_request(state, service, reply, turn, settings)
        _count_rejection(service, reply, turn, settings)
        return
    _count(service, failed, reply, turn, settings)
    if not failed:
        service.equal_rejections = 0
        # A successful call may have fixed the cause of earlier rejections, so forget them.
        state.rejected = [
            old
            for old in state.rejected
            if not (old.host == service.host and (is_http or old.tool == service.tool))
        ]


def _find(circuits: list[Circuit], tool: str | None, host: str, request: int | None = None) -> Circuit | None:
    name = label(tool or "")
    for circuit in reversed(circuits):
        if circuit.tool == name and circuit.host == host and circuit.request == request:
            return circuit
    return None


def _touch_service(state: HttpFailureState, reply: Reply) -> Circuit:
    circuit = _find(state.circuits, reply.tool, reply.host)
    if circuit is not None and not state.saw_failure and len(state.circuits) < _CIRCUITS_KEPT:
        return circuit  # the order matters only for eviction
    return _put_last(state.circuits, circuit or Circuit(label(reply.tool or ""), reply.host), _CIRCUITS_KEPT)


def _put_last(circuits: list[Circuit], circuit: Circuit, kept: int) -> Circuit:
    if circuit in circuits:
        circuits.remove(circuit)
    elif len(circuits) >= kept:
        circuits.remove(min(circuits, key=lambda old: (old.opened_at is not None, old.in_a_row)))
    circuits.append(circuit)
    return circuit


def _count_wait(service: Circuit, reply: Reply, turn: Turn, settings: HttpFailureSettings) -> None:
    wait = service.wait = service.wait or Wait()
    wait.note(reply, turn)
    service.last_status, service.refused_in_wait = reply.result.status_code, False
    if wait.is_endless:  # they were failures after all
        earlier = max(wait.answers - 1 - service.in_a_row, 0)
        service.calls += earlier
        service.failures += earlier
        service.in_a_row += earlier
        _count(service, True, reply, turn, settings)
    elif service.probing:
        service.close()
        service.in_a_row = 0


def _count_against_request(
    state: HttpFailureState, service: Circuit, reply: Reply, turn: Turn, settings: HttpFailureSettings
) -> None:
    if reply.target is None:
        return
    circuit = _find(state.rejected, reply.tool, reply.host, reply.target)
    circuit = circuit or Circuit(label(reply.tool or ""), reply.host, request=reply.target)
    _put_last(state.rejected, circuit, _REJECTED_KEPT)
    circuit.calls = circuit.failures = circuit.in_a_row = circuit.failures + 1
    circuit.results, circuit.failed_results = service.results, service.failed_results
    circuit.last_status = reply.result.status_code
    circuit.note_failed(reply, turn)
    # A missing resource may be about to appear, so a 404 gets one more try.
    limit = settings.max_consecutive + (circuit.last_status == 404)
    if circuit.probing or (circuit.opened_at is None and circuit.in_a_row >= limit):
        circuit.open(turn)
    circuit.probing = False


def _count_rejection(service: Circuit, reply: Reply, turn: Turn, settings: HttpFailureSettings) -> None:
    """A rejection shows that the service is up, so only a series of identical ones counts as failure."""
    result = reply.result
    rejection = digest(f"{result.status_code} {result.text}") >> 32
    is_known = reply.target is not None
    if is_known and result.status_code in _ABOUT_ONE_RECORD:
        service.equal_rejections = 0
    else:
        service.equal_rejections = service.equal_rejections + 1 if rejection == service.rejection else 1
    service.rejection = rejection
    # Where the arguments are unknown, an equal answer is the only sign of an equal request.
    limit = settings.max_consecutive + (_SPARE_CORRECTIONS if is_known else 0)
    if service.equal_rejections < limit:
        service.in_a_row = 0
        if service.probing:
            service.close()
        return
    if service.equal_rejections == limit:  # the earlier ones were failures after all
        service.calls += limit - 1
        service.failures += limit - 1
        service.in_a_row += limit - 1
    _count(service, True, reply, turn, settings)


def _count(circuit: Circuit, failed: bool, reply: Reply, turn: Turn, settings: HttpFailureSettings) -> None:
    if circuit.probing and not failed:
        circuit.close()
    circuit.calls += 1
    if not (failed or circuit.failures):
        circuit.in_a_row = 0
        return
    circuit.failures += failed
    circuit.in_a_row = circuit.in_a_row + 1 if failed else 0
    if failed:
        circuit.last_status = reply.result.status_code
    rate_is_high = (
        circuit.calls >= settings.min_calls and circuit.failures / circuit.calls > settings.max_rate
    )
    is_failing = circuit.in_a_row >= settings.max_consecutive or rate_is_high
    if circuit.probing or (circuit.opened_at is None and is_failing):
        circuit.open(turn)
    circuit.probing = False
