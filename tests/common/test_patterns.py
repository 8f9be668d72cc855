"""Before 3.11.5, as in Debian 12, a possessive repeat of a group keeps the part of its last try that matched.

`(?:ab?c)*+` then takes all of "aca". A last branch that always fails, `|(?!)`, puts the position back.
"""

import json
import re
import subprocess
import sys
from re import _constants, _parser

_LIST_PATTERNS = """
import importlib, json, pkgutil, re, sys
import runguard

patterns, original = [], re.compile

def noting(pattern, flags=0):
    if (module := sys._getframe(1).f_globals["__name__"]).startswith("runguard."):
        patterns.append([module, pattern.decode("latin-1") if isinstance(pattern, bytes) else pattern, flags])
    return original(pattern, flags)

re.compile = noting
for module in pkgutil.walk_packages(runguard.__path__, "runguard."):
    if not module.name.startswith(("runguard.client.", "runguard.__main__")):
        importlib.import_module(module.name)
print(json.dumps(patterns))
"""


def is_safe_body(body):
    operation, value = body[0]
    if len(body) == 1 and operation is _constants.BRANCH:
        return str(value[1][-1]) == str(_parser.parse("(?!)"))
    return len(body) == 1 and operation.name in ("LITERAL", "NOT_LITERAL", "IN", "ANY")


def has_unsafe_repeat(node):
    if not isinstance(node, tuple | list | _parser.SubPattern):
        return False
    if len(node) == 2 and node[0] is _constants.POSSESSIVE_REPEAT and not is_safe_body(node[1][2]):
        return True
    return any(map(has_unsafe_repeat, node))


def test_an_unsafe_repeat_is_recognised():
    assert has_unsafe_repeat(_parser.parse("x(y|(?:ab?c)*+)"))
    assert not has_unsafe_repeat(_parser.parse(r"x(y|(?:ab?c|(?!))*+)\d++"))
    assert re.match("(?:ab?c|(?!))*+", "aca")[0] == "ac"


def test_each_possessive_repeat_of_a_group_ends_in_a_failing_branch():
    patterns = json.loads(subprocess.check_output([sys.executable, "-c", _LIST_PATTERNS]))
    assert len(patterns) > 100
    assert [found for found in patterns if has_unsafe_repeat(_parser.parse(*found[1:]))] == []
