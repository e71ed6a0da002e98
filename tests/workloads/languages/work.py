"""work SECONDS: spends three times as long in heavy as in light, and keeps the runtime busy too."""

import json
import sys
import time


def spin(rounds):
    value = 1
    for step in range(rounds):
        value = (value * value + step) & 0xFFFF


def heavy():
    spin(15_000)


def light():
    spin(5_000)


def mixed():
    text = json.dumps({f"key {key}": [key, str(key)] for key in range(300)})
    sorted(text.split(), key=lambda word: len(word))


def outer():
    heavy()
    light()
    mixed()


end = time.process_time() + float(sys.argv[1])
while time.process_time() < end:
    outer()
