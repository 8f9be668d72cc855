"""One reader for each provider format. A new format is a file here, and its entries below."""

from runguard.conversation.formats.base import Format
from runguard.conversation.formats.chat import Chat
from runguard.conversation.formats.gemini import Gemini, Google
from runguard.conversation.formats.messages import Messages
from runguard.conversation.formats.providers import Anthropic, OpenAI, Provider
from runguard.conversation.formats.responses import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
FORMATS: dict[str, Format] = {shape.route: shape for shape in (CHAT, RESPONSES, MESSAGES, Gemini())}
PROVIDERS: dict[str, Provider] = {provider.name: provider for provider in (OpenAI(), Anthropic(), Google())}
