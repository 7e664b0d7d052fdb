"""An HTTP proxy on loopback that counts requests, delays them, and breaks some. The benchmarks use it too."""

import contextlib
import json
import random
import socket
import socketserver
import struct
import threading
import time
import urllib.parse
from dataclasses import dataclass

FAULTS = ("503", "reset", "lost reply", "slow", "cut reply", "cut request")


@dataclass
class Message:
    head: bytes
    body: bytes

    @property
    def line(self):
        """A request's method and target, or a reply's version and status."""
        return b" ".join(self.head.split(b" ", 2)[:2]).decode()

    def header(self, name):
        return self.head.lower().partition(b"\r\n" + name.encode() + b":")[2].partition(b"\r\n")[0].strip().decode()


def reply(status, body=b""):
    return Message(f"HTTP/1.1 {status} Injected\r\nContent-Length: {len(body)}\r\n\r\n".encode(), body)


def _read(file, *, client=None, has_body=True):
    """Read a request from a `client`, or else a reply."""
    lines = []
    while (line := file.readline()) != b"\r\n":
        if not line:
            raise ConnectionError
        lines.append(line)
    message = Message(b"".join([*lines, line]), b"")
    if not has_body or message.line.endswith((" 100", " 204", " 304")):
        return message
    if client and message.header("expect"):
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    if message.header("transfer-encoding") == "chunked":
        parts = []
        while not parts or int(parts[-2], 16):
            parts += [size := file.readline(), file.read(int(size, 16) + 2)]
        message.body = b"".join(parts)
    elif length := message.header("content-length"):
        message.body = file.read(int(length))
        if len(message.body) < int(length):
            raise ConnectionError
    elif not client:
        message.body = file.read()
    return message


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    upstream = None

    def handle(self):
        with contextlib.suppress(OSError), contextlib.ExitStack() as closing:
            closing.callback(self.disconnect)
            self.server.connections += 1
            while self.relay(_read(self.rfile, client=self.request)):
                pass

    def relay(self, request):
        """Returns whether the connection stays open."""
        proxy = self.server
        proxy.log.append((time.monotonic(), request.line))
        fault = proxy.choose(request)
        time.sleep(proxy.delay + proxy.slow_seconds * (fault == "slow"))
        if fault == "cut request":
            self.send_upstream(request.head + request.body[: len(request.body) // 2])
        if fault in ("reset", "cut request"):
            return self.reset()
        answer = fault if isinstance(fault, Message) else reply(503) if fault == "503" else proxy.forward(self, request)
        if fault == "lost reply":
            return self.reset()
        body = b"" if request.line.startswith("HEAD") else answer.body
        self.request.sendall(answer.head + (body[: len(body) // 2] if fault == "cut reply" else body))
        return fault != "cut reply" and not answer.head.startswith(b"HTTP/1.0")

    def ask_upstream(self, request):
        self.send_upstream(request.head + request.body)
        while True:
            answer = _read(self.replies, has_body=not request.line.startswith("HEAD"))
            if not answer.line.endswith(" 100"):
                break
        if answer.head.startswith(b"HTTP/1.0") or answer.header("connection") == "close":
            self.disconnect()
        return answer

    def send_upstream(self, data):
        if not self.upstream:
            self.upstream = socket.create_connection(("127.0.0.1", self.server.target_port))
            self.upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.replies = self.upstream.makefile("rb")
        self.upstream.sendall(data)

    def disconnect(self):
        if self.upstream:
            self.replies.close()
            self.upstream.close()
            self.upstream = None

    def reset(self):
        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.request.close()
        return False


class Proxy(socketserver.ThreadingTCPServer):
    """Its attributes may be changed while it runs.

    Attributes:
        log: The time and the first line of every request.
        rule: Takes a request. It may return one of `FAULTS`, or a reply to send in the server's place.
    """

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target_port, self.address = target_port, f"http://127.0.0.1:{self.server_address[1]}"
        self.delay, self.fault_share, self.slow_seconds, self.rule = 0, 0, 0.1, lambda request: None
        self.log, self.injected, self.connections, self._random = [], [], 0, random.Random(0)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def choose(self, request):
        if not (fault := self.rule(request)) and self._random.random() < self.fault_share:
            self.injected.append(fault := FAULTS[len(self.injected) % len(FAULTS)])
        return fault

    def forward(self, connection, request):
        return connection.ask_upstream(request)


class CloudStorageProxy(Proxy):
    """The emulator serves one request at a time, and ignores `ifGenerationMatch`. This applies that condition."""

    def __init__(self, target_port):
        super().__init__(target_port)
        self.applies_conditions, self._turn = True, threading.Lock()

    def choose(self, request):
        fault = super().choose(request)
        # The emulator would keep the part of an upload that arrived, which the service does not.
        return "reset" if fault == "cut request" else fault

    def forward(self, connection, request):
        url = urllib.parse.urlsplit(request.line.split()[1])
        with self._turn:
            if self.applies_conditions and (wanted := urllib.parse.parse_qs(url.query).get("ifGenerationMatch")):
                path = url.path
                if path.startswith("/upload"):
                    name = json.loads(request.body.split(b"\r\n")[3])["name"]
                    path = f"{path.removeprefix('/upload')}/{urllib.parse.quote(name, safe='')}"
                found = connection.ask_upstream(Message(f"GET {path} HTTP/1.0\r\n\r\n".encode(), b""))
                if wanted != [json.loads(found.body)["generation"] if found.line.endswith("200") else "0"]:
                    return reply(412)
            return connection.ask_upstream(request)
