"""Where a value ends, in text that may be JSON, JSON inside a string, a Python repr, YAML or a shell command.

Nothing is parsed, since the text may be cut anywhere. A value that is never closed runs to the end.
"""

import re

from runguard.common.masking.spans import Span

QUOTE = re.compile(r"""(?<!\\)\\*+["']""")
LINE_BREAK = r"(?:\r?\n|\\++(?:r\\++)?n)"
NO_SECRET = re.compile(r"(?:true|false|null|none|undefined)(?=[,}\])]*+(?:\s|\\*[\"']|\\n|$))", re.I)
_PREFIXED = re.compile(r"[bruf]{1,2}(?=\\*+[\"'])|[A-Za-z_][\w.]{0,40}+(?=\()")
_SCHEME = re.compile(r"(?:bearer|basic|token|(?:api-?)?key|digest|negotiate|ntlm|oauth|jwt|ssws|bot) ", re.I)

_BRACKET_OR_QUOTE = re.compile(rf"[\[\]{{}}()]|{QUOTE.pattern}")
_AFTER_STRING = re.compile(r"[\s,}\]):;]|\\++[nr\"']|[\"'](?!\w)|$")
_QUOTE_IN_SHELL_STRING = re.compile(r"""\\++''(?![,}\]])|\\*+"'\\*+"'""")
_INDENT = re.compile(rf"(?:[ \t]*+{LINE_BREAK}|(?!))++([ \t]*+)(- )?")


def _stop_at(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"[\r\n]|(?<!\\)\\++[nr]|(?P<quote>{QUOTE.pattern})|{pattern}")


# Patterns that end an unquoted value. The end of the line or of the enclosing string also ends it.
LINE = _stop_at("$")
WORD = _stop_at(r"(?<!\\)\s|$")
PARAMETER = _stop_at(r"[\s&]|$")
FLOW_ITEM = _stop_at(r", ?[\w-]{1,64}: |\}(?![^\s,}\]\\\"'])|$")
JSON_ITEM = _stop_at(r"[,}\])]|$")


def in_lower_case(text: str) -> str:
    """With every character in its place."""
    return text.replace("İ", "I").lower()  # the only letter whose lower case is longer


def value_at(text: str, start: int, stop: re.Pattern[str], name_quote: str = "") -> Span | None:
    """Find a value's span. The mask takes the value's quotes, or else the name's, to keep JSON valid."""
    if NO_SECRET.match(text, start):
        return None
    at = prefix.end() if (prefix := _PREFIXED.match(text, start)) else start
    if quote := QUOTE.match(text, at):
        end = end_of_string(text, quote)
        if text[end : end + 1].isalnum():
            end = end_of_bare(text, end, WORD)
        return start, end, quote[0]
    if text.startswith(("{", "[", "("), at):
        at = end_of_brackets(text, at)
    elif scheme := _SCHEME.match(text, at):
        at = scheme.end()
    end = end_of_bare(text, at, stop)
    if stop is WORD and end > at and text[end - 1] in ",;)":
        end -= 1
    return start, end, name_quote


def end_of_string(text: str, opening: re.Match[str]) -> int:
    """Each level of nesting in a string doubles the backslashes before a quote, and adds one."""
    mark, at = opening[0], opening.end()
    while quote := QUOTE.search(text, at):
        found, at = quote[0], quote.end()
        if found[-1] != mark[-1]:
            continue
        if len(found) < len(mark):
            return quote.start()  # the string around it has ended
        if mark == "'" and (joined := _QUOTE_IN_SHELL_STRING.match(text, at)):
            at = joined.end()
        elif found == mark:
            if not text.startswith(mark, at):
                return at
            at += len(mark)  # doubled, as YAML and SQL escape a quote
        elif (len(found) - len(mark)) % (2 * len(mark)) == 0 and _AFTER_STRING.match(text, at):
            return at  # its last character is a backslash
    return len(text)


def end_of_brackets(text: str, at: int) -> int:
    depth = 0
    while found := _BRACKET_OR_QUOTE.search(text, at):
        at = found.end()
        if found[0] in "[{(":
            depth += 1
        elif found[0] not in "]})":
            at = end_of_string(text, found)
        elif (depth := depth - 1) == 0:
            return at
    return len(text)


def end_of_bare(text: str, at: int, stop: re.Pattern[str]) -> int:
    while found := stop.search(text, at):
        if not found["quote"] or closes_string(text, found):
            return found.start()
        # As in Digest realm="x". Any other quote is only a character of the value.
        at = end_of_string(text, found) if text[found.start() - 1] in "= " else found.end()
    return len(text)


def end_of_block(text: str, at: int, indent: int) -> int:
    """The rest of the line, and the lines that YAML would nest under a key with this indent."""
    end = end_of_bare(text, at, LINE)
    takes_list = end == at
    while (line := _INDENT.match(text, end)) and len(line[1]) + bool(takes_list and line[2]) > indent:
        end = line.end()
        while (end := end_of_bare(text, end, LINE)) < len(text) and (quote := QUOTE.match(text, end)):
            if text[end - 1] != " ":
                return end
            end = end_of_string(text, quote)
    return end


def closes_string(text: str, quote: re.Match[str]) -> bool:
    return _AFTER_STRING.match(text, quote.end()) is not None
