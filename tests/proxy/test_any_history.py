"""Whatever a client does to a healthy agent's history, no run counts a call twice."""

from hypothesis import given, note, settings
from hypothesis import strategies as st

from runguard.proxy.conversation.cursors import Cursors
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats import FORMATS
from runguard.proxy.formats.base import encode
from tests.proxy.agents import body, turn, user
from tests.support.upstream import ROUTES

REQUEST = st.fixed_dictionaries(
    {
        "step": st.sampled_from([1, 1, 1, 2, 0]),
        "retries": st.sampled_from([None, None, None, -1, -2]),
        "window": st.sampled_from([99, 99, 3, 2, 1]),
        "opening": st.sampled_from([["Task"], ["Task"], ["Task"], ["Summary"], [], ["Earlier", "Task"]]),
        "clears": st.booleans(),
    }
)


@settings(max_examples=200)
@given(
    st.sampled_from(list(ROUTES)),
    st.booleans(),
    st.sampled_from([None, "run"]),
    st.lists(REQUEST, max_size=8),
)
def test_no_run_counts_a_call_twice(format, ids_repeat, given_run, requests):
    note((format, ids_repeat, given_run, requests))
    memos, counted, sent, latest = {}, [], [], 0
    for request in requests:
        is_retry = request["retries"] and len(sent) >= 2
        sent.append(sent[request["retries"]] if is_retry else (latest := latest + request["step"], request))
        made, request = sent[-1]
        messages = [user(text) for text in request["opening"]]
        for page in range(made)[-request["window"] :]:
            output = "[cleared]" if request["clears"] and page < made - 1 else f"Page {page}"
            messages += turn(format, 0 if ids_repeat else page, output, page=page)
        history = ModelRequest(FORMATS[ROUTES[format][4:]], encode(body(format, messages))).transcript

        cursors = Cursors(memos)
        cursor, rounds = cursors.locate(history, 0, given_run)
        cursors.save(memos, cursor)
        counted += [(cursor.run_id, found.mark) for found in rounds]

    assert len(set(counted)) == len(counted)
