"""A span in any convention, as what it says about an agent."""

from msgspec import Struct

from runguard.otel import names
from runguard.otel.attributes import Attributes, count, name
from runguard.otel.decode import Span
from runguard.otel.messages import count_proposed, read_start
from runguard.otel.names import Kind
from runguard.otel.tools import read_tool, switch_for
from runguard.otel.usage import read_usage
from runguard.wire import Call, Result, Start, Usage, digest

OWN_SCOPE = "runguard"  # of the spans that RunGuard sends, which a collector may send back


class AgentSpan(Struct):
    kind: Kind
    trace_id: str
    span_id: str
    parent_id: str
    start: float
    end: float
    layer: int = 0  # tells a framework's span from an SDK's, when both describe one call
    conversation_id: str | None = None
    customer_id: str | None = None
    flow: str | None = None
    # A model call's.
    usage: Usage | None = None
    opening: Start | None = None
    proposed: int = 0  # how many tool calls it asks for, if that is recorded
    # A tool call's.
    call: Call | None = None
    result: Result | None = None
    missing_switch: str | None = None  # if its arguments were not recorded, the setting that records them


def read_span(span: Span) -> AgentSpan:
    attributes = span.attributes
    is_read = span.is_valid and span.scope.partition(".")[0] != OWN_SCOPE
    kind = _kind(attributes) if is_read else "other"
    read = AgentSpan(kind, span.trace_id, span.span_id, span.parent_id, span.start, max(span.start, span.end))
    if is_read:  # a web server's span may be the only one to name them
        read.conversation_id = name(attributes, names.CONVERSATION)
        read.customer_id = name(attributes, names.CUSTOMER)
    if kind == "other":
        return read
    read.layer = digest(f"{span.scope} {span.name}") >> 32
    read.flow = name(attributes, names.FLOW)
    if kind == "model":
        read.usage, read.opening = read_usage(attributes, read.end), read_start(attributes)
        read.proposed = count_proposed(attributes)
    elif kind == "tool":
        read.call, read.result = read_tool(span)
        read.missing_switch = switch_for(span) if read.call.args is None else None
    return read


def _kind(attributes: Attributes) -> Kind:
    is_labelled = False
    for key, kinds in names.KINDS.items():
        if type(value := attributes.get(key)) is str:
            is_labelled = True
            if kind := kinds.get(value.lower()):
                return (
                    "agent"
                    if kind == "tool" and name(attributes, names.TOOL_NAME) in names.NO_TOOLS
                    else kind
                )
    # Earlier conventions do not say what a span is.
    has_model = name(attributes, names.REQUEST_MODEL + names.RESPONSE_MODEL)
    if has_model and count(attributes, names.INPUT_TOKENS + names.OUTPUT_TOKENS):
        return "model"
    return "tool" if not is_labelled and name(attributes, names.TOOL_NAME[:1]) else "other"
