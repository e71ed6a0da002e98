"""A name server on loopback that knows one name: names.py NAME.

It prints its address, and ends with its input. Questions about slow.test are never answered.
"""

import os
import socket
import struct
import sys
import threading


def serve(server, known):
    while True:
        query, client = server.recvfrom(512)
        end = query.index(b"\0", 12)
        labels, at = [], 12
        while at < end:
            labels.append(query[at + 1:at + 1 + query[at]].decode())
            at += 1 + query[at]
        name = ".".join(labels).lower()
        if name.startswith("slow.test"):
            continue
        has_address = name == known and query[end + 1:end + 3] == b"\0\1"
        head = struct.pack(">5H", 0x8180 if name == known else 0x8183, 1, has_address, 0, 0)
        answer = struct.pack(">3HIH4B", 0xC00C, 1, 1, 1, 4, 127, 0, 0, 1) if has_address else b""
        server.sendto(query[:2] + head + query[12:end + 5] + answer, client)


listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
listener.bind((f"127.53.{os.getpid() // 250 % 250}.{1 + os.getpid() % 250}", 53))
threading.Thread(target=serve, args=(listener, sys.argv[1]), daemon=True).start()
print(listener.getsockname()[0], flush=True)
sys.stdin.read()
