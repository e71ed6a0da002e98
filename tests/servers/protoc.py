"""Decodes messages with protoc, so that nothing of Sideband's judges Sideband's output."""

import codecs
import os
import subprocess


class Refusal(Exception):
    """What a server answers to a request that breaks one of its rules."""

    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def require(holds, message, status=400):
    if not holds:
        raise Refusal(status, message)


class Message(dict):
    """Field names and their lists of values."""

    def __missing__(self, name):
        return []

    def one(self, name, default=0):
        return self[name][-1] if self[name] else default

    def text(self, name):
        return self.one(name, b"").decode()

    def child(self, name):
        return self.one(name, Message())


def decode(schema, name, data, status=400, strict=True):
    """Text that is not UTF-8 is refused, and so are unknown fields if it is `strict`."""
    folder = os.path.dirname(os.path.abspath(__file__))
    done = subprocess.run(["protoc", "-I", folder, "--decode", name, schema],
                          input=data, capture_output=True, check=False)
    require(done.returncode == 0, done.stderr.decode(), status)
    stack = [Message()]
    for line in done.stdout.decode().split("\n")[:-1]:
        line = line.lstrip()
        if line == "}":
            stack.pop()
            continue
        field, _, value = line.partition(" ")
        require(not (strict and field[0].isdigit()), f"unknown field {field}")
        values = stack[-1].setdefault(field.rstrip(":"), [])
        if value == "{":
            stack.append(Message())
            values.append(stack[-1])
        elif value[0] == '"':
            values.append(codecs.escape_decode(value[1:-1])[0])
        else:
            values.append(True if value == "true" else int(value))
    return stack[0]
