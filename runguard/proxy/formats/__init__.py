"""One reader for each provider format. A new format is a file here, and an entry in FORMATS."""

from runguard.proxy.formats.base import Format
from runguard.proxy.formats.chat import Chat
from runguard.proxy.formats.gemini import Gemini
from runguard.proxy.formats.messages import Messages
from runguard.proxy.formats.responses import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
FORMATS: dict[str, Format] = {shape.route: shape for shape in (CHAT, RESPONSES, MESSAGES, Gemini())}
PROVIDERS = {shape.provider.name: shape.provider for shape in FORMATS.values()}
