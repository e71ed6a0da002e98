"""work SECONDS: spends three times as long in heavy as in light, and keeps the runtime busy too."""

import json
import sys
import time


def spin(rounds):
    value = 1
    for step in range(rounds):
        value = (value * value + step) & 0xFFFF


def heavy(unit):
    spin(3 * unit)


def light(unit):
    spin(unit)


def mixed():
    text = json.dumps({f"key {key}": [key, str(key)] for key in range(300)})
    sorted(text.split(), key=lambda word: len(word))


def outer(unit):
    heavy(unit)
    light(unit)
    mixed()


end = time.process_time() + float(sys.argv[1])
unit = 5_000
while time.process_time() < end:
    # Turns of one length could keep in step with the samples.
    unit = 2_000 + unit * 7919 % 6_007
    outer(unit)
