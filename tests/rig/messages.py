"""Any Kafka message as a dict, by the descriptions inside Apache Kafka's client jar. It shares nothing with pipit's codec."""

import functools
import json
import re
import struct
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rig.paths import CACHE
from rig.wire import Reader

Message = dict[str, Any]
_NUMBERS = {"bool": ">?", "int8": ">b", "int16": ">h", "uint16": ">H", "int32": ">i", "int64": ">q", "float64": ">d"}
_SIZED = ("string", "bytes", "records")


def _span(text: str) -> range:
    if text == "none":
        return range(0)
    first, _, last = text.rstrip("+").partition("-")
    return range(int(first), 1 << 15 if text.endswith("+") else int(last or first) + 1)


@functools.cache
def descriptions() -> dict[str, Message]:
    with zipfile.ZipFile(next((CACHE / "kafka").glob("kafka-clients-*.jar"))) as jar:
        texts = [jar.read(name).decode() for name in jar.namelist() if re.fullmatch(r"common/message/\w+(Request|Response)\.json", name)]
    found = {each["name"]: each for each in (json.loads(re.sub(r"(?m)^\s*//.*$", "", text)) for text in texts)}
    # Kafka 4 dropped this field with its version, which pipit serves.
    partition = found["OffsetCommitRequest"]["fields"][-1]["fields"][-1]["fields"]
    partition.insert(-1, {"name": "CommitTimestamp", "type": "int64", "versions": "1", "default": "-1"})
    return found


def api_key(api: str) -> int:
    return int(descriptions()[f"{api}Request"]["apiKey"])


def api_names() -> dict[int, str]:
    return {each["apiKey"]: name.removesuffix("Request") for name, each in descriptions().items() if name.endswith("Request")}


def described_versions(api: str) -> range:
    return _span(descriptions()[f"{api}Request"]["validVersions"])


def _name(field: Message) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", field["name"]).lower()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _read_varint(reader: Reader) -> int:
    [byte] = reader.take(1)
    return byte if byte < 0x80 else byte & 0x7F | _read_varint(reader) << 7


@dataclass(frozen=True)
class Codec:
    """One version of a message. A field that is not given has its default; one that the version lacks is left out."""

    name: str
    version: int

    @property
    def flexible(self) -> bool:
        return self.version in _span(descriptions()[self.name]["flexibleVersions"])

    def encode(self, message: Mapping[str, Any]) -> bytes:
        return self._write_struct(descriptions()[self.name], message)

    def decode(self, reader: Reader) -> Message:
        return self._read_struct(descriptions()[self.name], reader)

    def _all_fields(self, parent: Message) -> list[Message]:
        shared = (each for each in descriptions()[self.name].get("commonStructs", []) if each["name"] == parent["type"].lstrip("[]"))
        return list(next(shared, parent)["fields"])

    def _fields(self, parent: Message, tagged: bool) -> Iterator[Message]:
        return (each for each in self._all_fields(parent) if self.version in _span(each["versions"]) and ("tag" in each) == tagged)

    def _default(self, field: Message) -> Any:
        kind, given = field["type"], str(field.get("default", ""))
        if given == "null":
            return None
        if kind in _NUMBERS:
            return given.lower() == "true" if kind == "bool" else int(given or "0", 0)
        if kind.startswith("[]"):
            return []
        plain = {"string": given, "bytes": b"", "records": None, "uuid": uuid.UUID(int=0)}
        return plain[kind] if kind in plain else {_name(each): self._default(each) for each in self._fields(field, False)}

    def _write_length(self, kind: str, length: int) -> bytes:
        return _varint(length + 1) if self.flexible else length.to_bytes(2 if kind == "string" else 4, signed=True)

    def _write_struct(self, parent: Message, values: Mapping[str, Any]) -> bytes:
        if unknown := set(values) - {_name(each) for each in self._all_fields(parent) if "tag" not in each}:
            raise KeyError(f"{parent['name']} has no untagged field {unknown}")
        fields = (self._write(each, each["type"], values.get(_name(each), self._default(each))) for each in self._fields(parent, False))
        return b"".join(fields) + bytes(self.flexible)

    def _write(self, field: Message, kind: str, value: Any) -> bytes:
        if kind in _NUMBERS:
            return struct.pack(_NUMBERS[kind], value)
        if kind == "uuid":
            return bytes(value.bytes)
        if kind in _SIZED:
            content = value.encode() if isinstance(value, str) else value
            return self._write_length(kind, -1 if value is None else len(content)) + bytes(content or b"")
        if kind.startswith("[]"):
            items = b"".join(self._write(field, kind[2:], item) for item in value or [])
            return self._write_length(kind, -1 if value is None else len(value)) + items
        if kind == field["type"] and "nullableVersions" in field:
            return b"\xff" if value is None else b"\x01" + self._write_struct(field, value)
        return self._write_struct(field, value)

    def _read_struct(self, parent: Message, reader: Reader) -> Message:
        values = {_name(each): self._read(each, each["type"], reader) for each in self._fields(parent, False)}
        tagged = {each["tag"]: each for each in self._fields(parent, True)}
        values |= {_name(each): self._default(each) for each in tagged.values()}
        for _ in range(_read_varint(reader) if self.flexible else 0):
            field = tagged[_read_varint(reader)]
            values[_name(field)] = self._read(field, field["type"], Reader(reader.take(_read_varint(reader))))
        return values

    def _read(self, field: Message, kind: str, reader: Reader) -> Any:
        if kind in _NUMBERS:
            return struct.unpack(_NUMBERS[kind], reader.take(struct.calcsize(_NUMBERS[kind])))[0]
        if kind == "uuid":
            return uuid.UUID(bytes=reader.take(16))
        if kind not in _SIZED and not kind.startswith("[]"):
            is_null = kind == field["type"] and "nullableVersions" in field and reader.integer(1) < 0
            return None if is_null else self._read_struct(field, reader)
        length = _read_varint(reader) - 1 if self.flexible else reader.integer(2 if kind == "string" else 4)
        if length < 0:
            if self.version not in _span(field.get("nullableVersions", "none")):
                raise ValueError(f"{field['name']} must not be null in {self}")
            return None
        if kind in _SIZED:
            return reader.take(length).decode() if kind == "string" else reader.take(length)
        return [self._read(field, kind[2:], reader) for _ in range(length)]
