"""Takes the RunGuard key out of a proxied request, and leaves the provider's key where it was."""

import re
from urllib.parse import quote, unquote_to_bytes

from runguard.conversation.formats import PROVIDERS
from runguard.infra.forwarding import RawHeaders
from runguard.store.accounts import ADMIN_KEY_PREFIX, GUARD_KEY_PREFIX

_KEY_HEADERS = {header for provider in PROVIDERS.values() for header in provider.key_headers}
_KEY_PARAMETERS = {one.key_parameter.encode() for one in PROVIDERS.values() if one.key_parameter}
_JOINED_KEY = re.compile(
    rf"((?i:bearer) +)?((?:{GUARD_KEY_PREFIX}|{ADMIN_KEY_PREFIX})[^:\s]*)\s*(?::\s*(.*))?".encode()
)


def take_key(headers: RawHeaders, query: bytes) -> tuple[str, RawHeaders, str]:
    """The RunGuard key, and the headers and the encoded query without it."""
    own = joined = b""
    fields = []
    for field in query.split(b"&") if query else ():
        name, _, value = map(unquote_to_bytes, field.partition(b"="))
        if name in _KEY_PARAMETERS and (parts := _JOINED_KEY.fullmatch(value.strip())):
            joined = parts[2]
            if parts[3]:
                fields.append(b"%b=%b" % (name, quote(parts[3], safe="").encode()))
        else:
            fields.append(field)
    kept = []
    for name, value in headers:
        if name == b"x-runguard-key":
            own = value.strip()
        elif name in _KEY_HEADERS and (parts := _JOINED_KEY.fullmatch(value.strip())):
            joined = parts[2]
            if parts[3]:
                kept.append((name, (parts[1] or b"") + parts[3]))
        else:
            kept.append((name, value))
    if key := own or joined:  # the two keys may have been joined the wrong way round
        kept = [header for header in kept if key not in header[1]]
        fields = [field for field in fields if key not in unquote_to_bytes(field)]
    return key.decode("latin-1"), kept, quote(b"&".join(fields), safe="%&=+,:/[]@")
