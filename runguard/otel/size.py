"""Measures a protobuf export before it is parsed, since an empty span takes two bytes and needs hundreds."""

from functools import cache

from google.protobuf.descriptor import Descriptor
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

_MOST_FIELDS = 4_000_000  # that its messages have room for. An attribute has about ten
_UNMEASURED_BYTES = 1 << 20
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def is_too_large(body: bytes) -> bool:
    """False also if it is damaged, which the parser will find."""
    if len(body) <= _UNMEASURED_BYTES:
        return False
    fields, at = 0, 0
    open_messages = [(len(body), _inner(ExportTraceServiceRequest.DESCRIPTOR))]
    try:
        while open_messages and fields <= _MOST_FIELDS:
            end, inner = open_messages[-1]
            if at >= end:
                open_messages.pop()
                continue
            tag, at = _varint(body, at)
            if tag & 7 not in (_VARINT, _LENGTH_DELIMITED):
                at += _FIXED_BYTES.get(tag & 7, 0)
                continue
            value, at = _varint(body, at)
            if tag in inner:
                message, room = inner[tag]
                fields += room
                open_messages.append((at + value, _inner(message)))
            elif tag & 7 == _LENGTH_DELIMITED:
                at += value
    except IndexError:
        return False
    return fields > _MOST_FIELDS


@cache
def _inner(message: Descriptor) -> dict[int, tuple[Descriptor, int]]:
    """The messages that it may hold, by their tags, each with its number of fields."""
    return {
        field.number << 3 | _LENGTH_DELIMITED: (field.message_type, len(field.message_type.fields))
        for field in message.fields
        if field.message_type is not None
    }


def _varint(body: bytes, at: int) -> tuple[int, int]:
    if (value := body[at]) < 0x80:
        return value, at + 1
    value = 0
    for index in range(10):
        value |= (body[at + index] & 0x7F) << 7 * index
        if body[at + index] < 0x80:
            return value, at + index + 1
    raise IndexError
