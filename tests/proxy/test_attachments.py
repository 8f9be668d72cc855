import base64
import json
import random

import pytest

from runguard.common.token_estimates import estimate_messages

BYTES = random.Random(1).randbytes(300_000)
ENCODED = base64.b64encode(BYTES).decode()
WRAPPED = base64.encodebytes(BYTES).decode()


@pytest.mark.parametrize(
    "part",
    [
        {"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": ENCODED}},
        {"type": "image_generation_call", "result": "A" * 400_000},
        {"type": "document", "source": {"type": "base64", "data": ENCODED}},
        {"role": "assistant", "audio": {"data": ENCODED}},
        {"inlineData": {"data": ENCODED}, "thoughtSignature": ENCODED},
        {"inline_data": {"data": ENCODED}, "thought_signature": ENCODED},
        f"See ![it](data:image/png;base64,{BYTES.hex()}) here",
        json.dumps({"screenshot": ENCODED}),
        json.dumps({"screenshot": ENCODED}).replace("/", "\\/"),
        json.dumps({"screenshot": WRAPPED}),
        base64.urlsafe_b64encode(BYTES).decode(),
        f"Saved:\n{WRAPPED}",
    ],
    ids=lambda part: str(part)[:30],
)
def test_base64_is_one_attachment(part):
    assert 1000 <= estimate_messages([part]) < 1030


def test_each_attachment_counts_and_so_does_the_text_between():
    assert estimate_messages([f"{ENCODED} {'word ' * 1000} {ENCODED}"]) == 2000 + 1300


@pytest.mark.parametrize("text", [BYTES.hex(), "ACGT" * 150_000, "-" * 600_000], ids=["hex", "genes", "rule"])
def test_other_long_strings_are_text(text):
    assert estimate_messages([text]) == pytest.approx(150_000, rel=0.01)
