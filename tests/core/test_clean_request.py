"""The quick reading of a request must never differ from the full one."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from runguard.lib.lenient_json import parse_json
from runguard.web.api.clean_request import read_clean
from runguard.web.api.guard_request import GuardRequest

ODD = st.sampled_from(
    ["", " s", "s\n", "undefined", "sys.user_id", "{{x}}", "[object Object]", '{"b":1}', "0", None, 7]
)
IDS = st.one_of(*[st.sampled_from(["s", "web.search", "工具"])] * 5, ODD)
VALUES = st.recursive(
    ODD | st.text(max_size=5) | st.floats() | st.integers(), lambda inner: st.lists(inner, max_size=2)
)
RESULT = st.fixed_dictionaries(
    {},
    optional={"output": VALUES, "error": st.booleans(), "call_id": IDS, "status_code": st.integers(-1, 1000)},
)
COSTS = st.floats(-1, 1e13) | st.integers(0, 10**13) | st.decimals(0, 10).map(str)
BODIES = st.fixed_dictionaries(
    {"session_id": IDS, "tool_name": IDS},
    optional={
        "run_id": IDS,
        "worker": IDS,
        "tool_args": VALUES,
        "results": RESULT | st.lists(RESULT, max_size=2),
        "usage": st.fixed_dictionaries({"cost_usd": COSTS}),
        "context": st.fixed_dictionaries({"tokens": st.integers(-1, 10**6)}),
    },
)


def test_a_usual_request_is_read_quickly():
    body = b'{"session_id": "s", "tool_name": "t", "tool_args": {"q": 1}, "results": [{"output": "x"}]}'
    assert read_clean(body) == ("s", GuardRequest.model_validate_json(body).to_step())


@settings(max_examples=400)
@given(BODIES)
def test_both_readings_agree(fields):
    body = json.dumps(fields).encode()
    if (clean := read_clean(body)) is not None:
        request = GuardRequest.model_validate(parse_json(body))
        assert clean == (request.session_id, request.to_step())
