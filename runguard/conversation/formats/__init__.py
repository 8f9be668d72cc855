"""One reader for each provider format."""

from runguard.conversation.formats.base import Format
from runguard.conversation.formats.chat import Chat
from runguard.conversation.formats.messages import Messages
from runguard.conversation.formats.responses import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
FORMATS: dict[str, Format] = {shape.route: shape for shape in (CHAT, RESPONSES, MESSAGES)}
