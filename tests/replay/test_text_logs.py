from runguard.policy import Policy
from runguard.replay.conversations import conversation_steps
from runguard.replay.recording import Recording
from runguard.replay.scoring import play
from tests.proxy.test_text_loops import HEALTHY, LOOPS, history


def stopped(scripts):
    logs = {name: conversation_steps(history(script, 10)) for name, script in scripts.items()}
    return {name for name, steps in logs.items() if play(Recording(name, "log", None, steps), Policy()).stop}


def test_a_message_log_shows_the_loops_that_the_proxy_would_stop():
    assert stopped(LOOPS) == set(LOOPS)
    assert stopped(HEALTHY) == set()
