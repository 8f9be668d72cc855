"""One reader for each provider format."""

from runguard.proxy.formats.base import Format
from runguard.proxy.formats.chat import Chat
from runguard.proxy.formats.messages import Messages
from runguard.proxy.formats.responses import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
FORMATS: dict[str, Format] = {shape.route: shape for shape in (CHAT, RESPONSES, MESSAGES)}
