"""Brings what the checks of earlier releases stored into the form that today's checks expect."""

import math
from collections.abc import Iterable
from typing import Any

import msgspec

from runguard.checks.call_target import without_credentials
from runguard.checks.http_failure.circuits import HttpFailureState
from runguard.checks.spiral.state import Call, ResultNovelty
from runguard.engine.session import Run, Session
from runguard.state.base import pack
from runguard.upgrade.old import unless_damaged

_NOVELTY = Call.__struct_fields__.index("novelty")
# 8c31be7 told more kinds of result apart.
_MERGED = {3: ResultNovelty.WALL, 10: ResultNovelty.WALL, 14: ResultNovelty.REPEAT, 15: ResultNovelty.WALL}


def convert_check_states(session: Session, runs: Iterable[Run]) -> None:
    _convert(session.states)
    for run in runs:
        _convert(run.states)
        run.first_tripped_under = {}  # settings that this release adds would look like a change of policy
        for call in run.waiting:
            call.host = without_credentials(call.host)


def _convert(states: dict[str, bytes]) -> None:
    for check, convert in (("http_failure", _circuits), ("spiral", _spiral)):
        if check in states:
            with unless_damaged(f"state of the {check} check"):
                states[check] = convert(states.pop(check))


def _circuits(stored: bytes) -> bytes:
    state = msgspec.msgpack.decode(stored, type=HttpFailureState)
    for circuit in (*state.circuits, *state.rejected):
        circuit.host = without_credentials(circuit.host)  # it may hold a part of a password
        if circuit.opened_at is not None and circuit.opened_in is None:
            # 8c31be7 kept no run. The run that opened it in its first step must not pass for a later one.
            circuit.opened_at = math.nextafter(circuit.opened_at, math.inf)
    return pack(state)


def _spiral(stored: bytes) -> bytes:
    recent, packed, *rest = msgspec.msgpack.decode(stored)
    repacked = [pack(_call(msgspec.msgpack.decode(call))) for call in packed]
    return pack([[_call(call) for call in recent], repacked, *rest])


def _call(fields: list[Any]) -> list[Any]:
    fields[_NOVELTY] = _MERGED.get(fields[_NOVELTY], fields[_NOVELTY])
    return fields
