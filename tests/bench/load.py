"""Traffic, and the CPU time that it costs a gateway."""

import base64
import hmac
import json
import re
import socket
import ssl
import subprocess
import time
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path

from .lab import BenchError, Lab, Server, run

CONNECTIONS = 64
JWT_SECRET = "a-secret-that-only-the-benchmark-uses"


@dataclass(frozen=True)
class Load:
    """In `path` and `headers`, {key} and {token} rotate over `keys` callers, {route} over `routes`
    numbers, and {serial} is new each time until `serials` have been used."""

    path: str = "/items"
    headers: tuple[str, ...] = ("X-Api-Key: {key}",)
    keys: int = 1000
    routes: int = 1
    serials: int = 10**9
    upload: int = 0
    status: int = 200
    connections: int = CONNECTIONS
    tls: bool = False
    http2: bool = False

    def request(self, index: int) -> str:
        lines = [f"{'POST' if self.upload else 'GET'} {self.path} HTTP/1.1", "Host: localhost"]
        lines += [*self.headers, *([f"Content-Length: {self.upload}"] if self.upload else [])]
        return self.fill("\r\n".join(lines), index) + "\r\n\r\n" + "x" * self.upload

    def fill(self, text: str, index: int) -> str:
        key = api_key(index % self.keys)
        token = signed_token(key) if "{token}" in text else ""
        return text.format(key=key, token=token, route=index % self.routes, serial="{serial}")


@dataclass(frozen=True)
class Cost:
    """Microseconds of CPU time for each request."""

    total: float
    in_redis: float


@dataclass
class Traffic:
    """One load on one gateway."""

    lab: Lab
    gateway: Server
    load: Load
    serial: int = 0

    def cost(self, seconds: int, redis: Server | None, profile: Path | None) -> Cost:
        self.await_status()
        self.send(1)
        servers = [self.gateway, *([redis] if redis else [])]
        if profile:
            record = f"perf record -q -g -p {self.gateway.pid} -o".split()
            perf = subprocess.Popen([*record, str(profile), "--", "sleep", str(seconds)])
            self.lab.cleanup.enter_context(perf)
        before = [server.cpu_seconds() for server in servers]
        answered = self.send(seconds)
        spent = [
            (server.cpu_seconds() - start) * 1e6 / answered
            for server, start in zip(servers, before, strict=True)
        ]
        self.await_status()
        return Cost(sum(spent), sum(spent[1:]))

    def send(self, seconds: int) -> int:
        """Returns how many requests were answered, once their statuses have been checked."""
        load = self.load
        url = f"{'https' if load.tls else 'http'}://127.0.0.1:{self.gateway.port}"
        answered, unsuccessful, broken = (self._h2load if load.http2 else self._wrk)(url, seconds)
        # Each connection may have one unanswered, and wrk makes one more to check the script.
        self.serial += answered + load.connections + 1
        # Where refusals are measured, each key is still admitted once a minute.
        wrong = unsuccessful if load.status < 400 else answered - unsuccessful
        allowed = 0 if load.status < 400 else load.keys * (2 + seconds // 60)
        if not answered or broken or wrong > allowed:
            raise BenchError(f"of {answered} answers, {wrong} had a wrong status; {broken} broke")
        return answered

    def await_status(self) -> None:
        """The load generators only tell success from failure, so this checks the exact status."""
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            with socket.create_connection(("127.0.0.1", self.gateway.port), 30) as connection:
                status = self.exchange(connection)
            if status == self.load.status:
                return
            time.sleep(0.05)
        raise BenchError(f"expected status {self.load.status}, got {status}")

    def exchange(self, connection: socket.socket) -> int:
        if self.load.tls:
            trust = ssl.create_default_context(cafile=self.lab.certificate[0])
            connection = trust.wrap_socket(connection, server_hostname="localhost")
            self.lab.cleanup.enter_context(connection)
        connection.sendall(self.next_request(0))
        response = HTTPResponse(connection)
        response.begin()
        response.read()
        return response.status

    def next_request(self, index: int) -> bytes:
        self.serial += 1
        return self.load.request(index).replace("{serial}", f"{self.serial:010}").encode()

    def _wrk(self, url: str, seconds: int) -> tuple[int, ...]:
        load = self.load
        requests = "\0".join(map(load.request, range(max(load.keys, load.routes))))
        options = f"-t1 -c{load.connections} -d{seconds}s --timeout 30s -s".split()
        script = str(Path(__file__).with_name("load.lua"))
        arguments = [self.lab.write("requests", requests), str(self.serial), str(load.serials)]
        report = run(["wrk", *options, script, url, "--", *arguments])
        return _numbers(r"answered (\d+) unsuccessful (\d+) broken (\d+)", report)

    def _h2load(self, url: str, seconds: int) -> tuple[int, ...]:
        """Eight streams on each connection, and one key, since h2load cannot rotate headers."""
        headers = [f"-H{self.load.fill(header, 0)}" for header in self.load.headers]
        options = f"-c{self.load.connections // 8} -m8 -D{seconds}".split()
        report = run(["h2load", *options, *headers, url + self.load.path])
        if "Application protocol: h2" not in report:
            raise BenchError("the gateway did not speak HTTP/2")
        return _numbers(r"(\d+) done, \d+ succeeded, (\d+) failed, (\d+) errored", report)


def api_key(index: int) -> str:
    return f"key-{index:010}"


def signed_token(subject: str) -> str:
    def encoded(part: bytes) -> str:
        return base64.urlsafe_b64encode(part).decode().rstrip("=")

    parts = ({"alg": "HS256", "typ": "JWT"}, {"sub": subject, "exp": 4_102_444_800})
    signed = ".".join(encoded(json.dumps(part).encode()) for part in parts)
    return f"{signed}.{encoded(hmac.digest(JWT_SECRET.encode(), signed.encode(), 'sha256'))}"


def _numbers(pattern: str, report: str) -> tuple[int, ...]:
    if not (found := re.search(pattern, report)):
        raise BenchError(f"unexpected report:\n{report}")
    return tuple(map(int, found.groups()))
