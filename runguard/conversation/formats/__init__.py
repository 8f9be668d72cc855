"""One reader for each provider format. A new format is a file here, and an entry in FORMATS."""

from runguard.conversation.formats.base import Format
from runguard.conversation.formats.chat import Chat
from runguard.conversation.formats.gemini import Gemini
from runguard.conversation.formats.messages import Messages
from runguard.conversation.formats.responses import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
FORMATS: dict[str, Format] = {shape.route: shape for shape in (CHAT, RESPONSES, MESSAGES, Gemini())}
PROVIDERS = {shape.provider.name: shape.provider for shape in FORMATS.values()}
