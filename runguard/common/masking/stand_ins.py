"""Stand-ins for credentials that are sent as ids or names.

An id is a key, so one mask for all would merge sessions and customers. Ordinary ids look random too, so only
forms that can be nothing but a credential are replaced. Changing a form or the digest renames what is stored.
"""

import re
from hashlib import sha256
from typing import Any

_SHORTEST = 12
_LONGEST = 8192  # every door refuses or cuts a longer id
_CREDENTIAL = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        (?:rga?_|gh[pousr]_|github_pat_|[sr]k_(?:live|test)_|whsec_|hf_|gsk_|npm_|r8_|sk-|xai-|pplx-|xox[a-z]-)
        (?=[\w-]{0,64}?[A-Za-z0-9]{16})[\w-]++
        # These may have a dash anywhere.
      | (?:sk-|glpat-|nvapi-|AIza|ya29\.)(?=[\w-]{0,64}?[A-Z])(?=[\w-]{0,64}?[a-z])(?=[\w-]{0,64}?\d)[\w.-]{16,}+
      | AIza[\w-]{35}
      | A[KS]IA[0-9A-Z]{16}(?![0-9A-Za-z])
      | eyJ[\w-]{8,512}+\.eyJ[\w.-]++
      | [Bb]earer[ ][\w.~+/=-]{16,}+
        # The user stays, so that masking still sees a login whose password goes on past a slash.
      | (?P<user>(?<=://)[^\s/:@]{0,64}+:)(?!masked-[0-9a-f]{16}@)[^\s/]{1,256}(?=@)
    )""",
    re.VERBOSE | re.ASCII,
)


def with_stand_ins(name: str) -> str:
    """Each credential gets the same stand-in wherever it enters, and a stand-in is left as it is."""
    return _CREDENTIAL.sub(_stand_in, name) if _SHORTEST <= len(name) <= _LONGEST else name


def with_stand_ins_within(value: Any) -> Any:
    """For settings, which name tools and models."""
    if isinstance(value, dict):
        return {with_stand_ins(name): with_stand_ins_within(member) for name, member in value.items()}
    if isinstance(value, list):
        return [with_stand_ins_within(item) for item in value]
    return with_stand_ins(value) if isinstance(value, str) else value


def _stand_in(credential: re.Match[str]) -> str:
    digest = sha256(credential[0].encode(errors="replace")).hexdigest()
    return f"{credential['user'] or ''}masked-{digest[:16]}"
