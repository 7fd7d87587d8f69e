"""Converts between protobuf messages and the frozen dataclasses that have the same fields."""

import dataclasses
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)
T = TypeVar("T")


def encode(value: object, kind: type[M]) -> M:
    return kind(**_plain(value))


def decode(message: Message, kind: type[T]) -> T:
    return kind(
        **{
            name: read(getattr(message, name))
            for name, optional, read in _fields(kind)  # type: ignore[arg-type]
            if not optional or message.HasField(name)
        }
    )


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {name: _plain(field) for name, field in vars(value).items()}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple) and value and dataclasses.is_dataclass(value[0]):
        return [_plain(item) for item in value]
    return value


@cache
def _fields(kind: type) -> list[tuple[str, bool, Callable[[Any], Any]]]:
    hints = get_type_hints(kind)
    return [(name, isinstance(hint, UnionType), _reader(hint)) for name, hint in hints.items()]


def _reader(hint: Any) -> Callable[[Any], Any]:
    if isinstance(hint, UnionType):
        return _reader(get_args(hint)[0])
    if get_origin(hint) is tuple:
        item = _reader(get_args(hint)[0])
        return lambda values: tuple(map(item, values))
    if get_origin(hint) is dict:
        value = _reader(get_args(hint)[1])
        return lambda values: {key: value(values[key]) for key in sorted(values)}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return lambda message: decode(message, hint)
    scalar: Callable[[Any], Any] = hint
    return scalar
