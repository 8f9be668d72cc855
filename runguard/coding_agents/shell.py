"""Commands for a shell, and their output."""

import re

from runguard.wire import digest

_RESULT_CHARACTERS = 100_000
_COMMAND_CHARACTERS = 16_000  # a longer command is writing a file, and searching it all would be slow
# Either shell can start the other, so both are searched for every way to pause.
_PAUSES = re.compile(
    r"""
    (?: ^ | [;&|({\n] | \b(?:do|then|else)\b                    # where a command starts
      | \b(?:powershell|pwsh|cmd|bash|sh)(?:\.exe)?             # or is handed to another shell
        (?:[ ]{1,4}(?:[-/]{1,2}\w{1,20}|bypass)){0,6}[ ]{1,4}["']?
    ) [ \t]{0,32}
    (?: (?:start-)?sleep (?:[ ]{1,8}-[a-z]{1,12}[: ])? [ ]{0,8} (?<![a-z]) ["']? (?:\.?\d|\$)
      | start-sleep \b(?![-\w"'|])
      | sleep [ ]{1,8} (?:-[a-z]{1,12}[ ]{1,8})? \(
      | wait-(?:job|process|event) \b(?![-\w"'])
      | \[(?:system\.)?threading\.(?:thread\]::sleep|tasks\.task\]::delay)\(
      | timeout(?:\.exe)? [ ]{1,8} (?:/{1,2}nobreak[ ]{1,8})? /{1,2}t\b
      | ping(?:\.exe)? [ ]{1,8} (?:-n[ ]\d{1,5}[ ](?:127\.0\.0\.1|localhost)|(?:127\.0\.0\.1|localhost)[ ]-n)\b
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def pauses(command: str) -> bool:
    return _PAUSES.search(command, 0, _COMMAND_CHARACTERS) is not None


def clip(text: str) -> str:
    if len(text) <= _RESULT_CHARACTERS:
        return text
    half = _RESULT_CHARACTERS // 2
    return f"{text[:half]} … {digest(text):x} … {text[-half:]}"
