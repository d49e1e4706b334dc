"""Reads the plain values in a training_args.bin without unpickling it: nothing is imported and nothing is called."""

import io
import pickletools
from dataclasses import dataclass
from itertools import islice
from typing import Any

from exporters.reader.limits import MAX_SIDE_FILE_BYTES, MAX_SIDE_FILE_VALUES, Malformed
from exporters.support.wording import cause

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = ("INT", "LONG", "FLOAT", "UNICODE", "STRING")
_BUILDS_LIST = ("TUPLE", "LIST", "SET")


@dataclass
class Instance:
    """Stands in for any object. `state` is its fields, or for an enum its value."""

    state: Any = None


def read_arguments(data: bytes) -> dict[str, Any]:
    if data.startswith(b"PK"):  # torch.save writes a zip; PaddleNLP writes a bare pickle
        data = _unzip(data)
    stream = io.BytesIO(data)
    for _ in range(4):  # torch's older format puts three pickles of its own first
        try:
            top = _walk(stream)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            break
        fields = top.state if isinstance(top, Instance) else top
        if isinstance(fields, dict) and "protocol_version" not in fields:
            return fields
    raise Malformed("it is not a pickle of training arguments")


def _unzip(data: bytes) -> bytes:
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            member = next((item for item in archive.infolist() if item.filename.endswith("data.pkl")), None)
            if member is not None and member.file_size <= MAX_SIDE_FILE_BYTES:
                return archive.read(member)
    except Exception as error:  # zipfile raises a dozen types, and in memory each is about the content
        raise Malformed(f"it is a damaged zip file ({cause(error)})") from None
    raise Malformed("it holds no pickle of a sensible size")


def _walk(stream: io.BytesIO) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in islice(pickletools.genops(stream), 3 * MAX_SIDE_FILE_VALUES):
        name = opcode.name
        if name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        elif name == "MARK":
            marks.append(len(stack))
        elif name == "STOP":
            return stack[-1]
        else:
            # Each opcode declares what it takes from the stack, so the ones that mean nothing to us need no case.
            before = opcode.stack_before
            if pickletools.markobject in before:
                start = marks.pop() - before.index(pickletools.markobject)
            else:
                start = len(stack) - len(before)
            operands = stack[start:]
            del stack[start:]
            stack += [_result(name, argument, operands)] * len(opcode.stack_after)
    raise ValueError("too long")


def _result(name: str, argument: Any, operands: list[Any]) -> Any:
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if any(kind in name for kind in _LITERALS) and name != "BINPERSID":
        return argument
    if name in ("APPEND", "APPENDS", "ADDITEMS"):
        if isinstance(operands[0], list):
            operands[0].extend(operands[1:])
        return operands[0]
    if name in ("SETITEM", "SETITEMS", "DICT", "EMPTY_DICT"):
        target, *items = operands if name.startswith("SET") else [{}, *operands]
        return _with_items(target, items)
    if any(kind in name for kind in _BUILDS_LIST):
        return operands
    if name == "REDUCE":
        return _stand_in_for_call(*operands)
    if name == "BUILD":
        return _with_state(*operands)
    if name in ("GLOBAL", "STACK_GLOBAL"):
        return Instance((argument or operands[1]).split()[-1])
    return operands[0] if name == "DUP" else Instance()


def _with_items(target: Any, items: list[Any]) -> Any:
    if isinstance(target, Instance) and not isinstance(target.state, dict):  # an OrderedDict
        target.state = {}
    pairs = target.state if isinstance(target, Instance) else target
    pairs.update((key, value) for key, value in zip(items[::2], items[1::2]) if isinstance(key, str | int))
    return target


def _with_state(target: Any, state: Any) -> Any:
    if isinstance(state, dict) and "_value_" not in state:  # an enum has its value already
        target.state = state
    return target


def _stand_in_for_call(function: Any, arguments: Any) -> Instance:
    if function.state == "getattr":  # an enum pickled by name
        return Instance(str(arguments[-1]).lower() if isinstance(arguments[-1], str) else None)
    if function.state.endswith("Path") and all(isinstance(part, str) for part in arguments):
        return Instance("/".join(arguments).replace("//", "/"))
    return Instance(arguments[0] if len(arguments) == 1 else None)
