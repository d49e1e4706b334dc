"""Decodes the few fields of W&B's records that say what a Trainer logged. It needs nothing of W&B's.

Console output, system statistics and the environment are in other fields, which stay undecoded.
"""

from collections.abc import Iterator
from functools import cache
from typing import IO, Any

from exporters.reader.limits import MAX_ENTRY_BYTES
from exporters.support import transaction_log

# From wandb_internal.proto: each field's name, number and type. Rows, summaries and configs have one layout.
_MESSAGES = {
    "Item": [("key", 1, "bytes"), ("nested_key", 2, "repeated bytes"), ("value_json", 16, "bytes")],
    "Items": [("items", 1, "repeated Item")],
    "Time": [("seconds", 1, "int64"), ("nanos", 2, "int32")],
    "Run": [("config", 4, "Items"), ("display_name", 8, "bytes"), ("start_time", 17, "Time")],
    "Record": [("history", 2, "Items"), ("summary", 3, "Items"), ("config", 5, "Items"), ("run", 17, "Run")],
}


def records_in(file: IO[bytes]) -> Iterator[Any]:
    """The decoded records, with None for one that is too large to be read."""
    from google.protobuf.message import DecodeError  # slow to import

    decode = _record_type().FromString
    for record in transaction_log.records_in(file, MAX_ENTRY_BYTES):
        try:
            yield decode(record) if record else None
        except DecodeError:
            raise transaction_log.Damaged from None


def path_of(item: Any) -> list[str]:
    return [part.decode(errors="replace") for part in item.nested_key or [item.key]]


@cache
def _record_type() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, declared in fields:
            repeated, _, kind = declared.rpartition(" ")
            field = message.field.add(name=name, number=number)
            field.label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())["Record"]
