"""A server on loopback that stands in for a back end or a proxy, and fails on demand.

It prints its URL, and then answers each line of its input with one line:

  script FAULT...  what happens to the next requests, one each
  always FAULT     what happens to all later ones; `ok` ends that
  poison STATUS    the next request's body gets this status, however often it comes
  down, up         closes its port and all connections; opens the port again
  log              the requests so far, as JSON

A fault is a status, `STATUS+SECONDS` with Retry-After, or one of `ok`, `reset` (in mid-body),
`stall`, `unacknowledged` (taken, but not answered), `partial` (OTLP's), `page` (HTML) and
`garbage`.
"""

import argparse
import contextlib
import hashlib
import http.client
import http.server
import json
import select
import socket
import ssl
import struct
import sys
import threading
import time
import urllib.parse

import otlp
import pyroscope
from ingest import Ingester
from protoc import Refusal, require


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def note(self):
        return {"method": self.command, "path": self.path, "port": self.client_address[1],
                "time": time.monotonic(), "status": 0,
                "headers": {name.lower(): value for name, value in self.headers.items()}}

    def do_CONNECT(self):
        self.server.requests.append(self.note())
        self.close_connection = True
        port = int(self.path.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            while True:
                source = select.select([far, self.connection], [], [])[0][0]
                data = source.recv(65536)
                if not data:
                    return
                (far if source is self.connection else self.connection).sendall(data)

    def do_POST(self):
        entry = self.note()
        fault = entry["fault"] = self.server.next_fault()
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length // 2 if fault == "reset" else length)
        entry["body"] = hashlib.sha256(body).hexdigest()
        fault = self.server.poisoned(entry["body"]) or fault
        answer = self.answer(fault, body, entry)
        entry["status"] = answer[0] if answer else 0
        self.server.requests.append(entry)
        if answer:
            return self.reply(*answer)
        self.close_connection = True
        if fault == "stall":
            self.rfile.read(1)
        elif fault == "garbage":
            self.wfile.write(b"SSH-2.0-OpenSSH\r\n")
        else:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()

    def answer(self, fault, body, entry):
        """The status, headers and body; None for no answer."""
        if fault[0].isdigit():
            status, _, seconds = fault.partition("+")
            # Some servers repeat the request's credentials.
            words = f"scripted, for {self.headers['Authorization']} at {self.path}"
            return int(status), {"Retry-After": seconds} if seconds else {}, words.encode()
        if fault == "page":
            return 200, {"Content-Type": "text/html"}, b"<p>Log in"
        if fault == "partial":
            return 200, {}, b"\x0a\x0b\x08\x01\x12\x07too odd"
        if fault not in ("ok", "unacknowledged"):
            return None
        try:
            answer = self.take(body, entry)
        except Refusal as refusal:
            entry["refusal"] = str(refusal)
            answer = refusal.status, {}, str(refusal).encode()
        except (LookupError, ValueError) as failure:
            entry["refusal"] = repr(failure)
            answer = 400, {}, b"a reference leads nowhere"
        except (OSError, http.client.HTTPException):
            answer = 502, {}, b"the collector is away"
        return answer if fault == "ok" else None

    def take(self, body, entry):
        options = self.server.options
        path = urllib.parse.urlsplit(self.path).path
        if options.relay:
            port = urllib.parse.urlsplit(options.relay).port
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as far:
                far.request("POST", path, body, dict(self.headers))
                reply = far.getresponse()
                kept = {key: value for key, value in reply.getheaders() if "sideband" in key}
                return reply.status, kept, reply.read()
        if options.protocol:
            rules = {"pyroscope": pyroscope, "otlp": otlp}[options.protocol]
            require(path == options.prefix + rules.PATH, "no such route", 404)
            entry["profile"] = rules.receive(self.server.ingester, self.headers, body)
        return 200, {}, b""

    def reply(self, status, headers, body):
        self.send_response(status)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, (body[:5], body[5:])):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, options):
        self.address_family = socket.AF_INET6 if options.ipv6 else socket.AF_INET
        super().__init__(("::1" if options.ipv6 else "127.0.0.1", 0), Handler, False)
        self.options = options
        self.ingester = Ingester()
        self.requests = []
        self.script = []
        self.always = "ok"
        self.poison = None
        self.poisons = {}
        self.connections = []
        self.tls = None
        if options.cert:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(options.cert)
        if options.client_ca:
            self.tls.verify_mode = ssl.CERT_REQUIRED
            self.tls.load_verify_locations(options.client_ca)
        # This one never listens. It keeps the port ours while the server is down.
        self.keeper = self.socket
        self.keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.keeper.bind(self.server_address)
        self.server_address = self.keeper.getsockname()

    def up(self):
        self.socket = socket.create_server(self.server_address, family=self.address_family,
                                           reuse_port=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def down(self):
        self.shutdown()
        self.socket.close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError, ValueError):
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            self.connections.append(request)
            super().finish_request(request, client_address)

    def next_fault(self):
        return self.script.pop(0) if self.script else self.always

    def poisoned(self, body):
        if self.poison:
            self.poisons[body], self.poison = self.poison, None
        return self.poisons.get(body)


def main():
    parser = argparse.ArgumentParser()
    for name in ("--protocol", "--prefix", "--relay", "--cert", "--client-ca"):
        parser.add_argument(name, default="")
    parser.add_argument("--ipv6", action="store_true")
    options = parser.parse_args()
    server = Server(options)
    server.up()
    host = "[::1]" if options.ipv6 else "127.0.0.1"
    print(f"{'https' if server.tls else 'http'}://{host}:{server.server_address[1]}", flush=True)
    for line in sys.stdin:
        command, *words = line.split()
        if command == "script":
            server.script = words
        elif command in ("always", "poison"):
            setattr(server, command, words[0])
        elif command in ("up", "down"):
            getattr(server, command)()
        print(json.dumps(server.requests if command == "log" else None), flush=True)


if __name__ == "__main__":
    main()
