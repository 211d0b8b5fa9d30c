"""Weir as a contender: its defaults, one thread, and the configuration that a case asks for."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.request import ProxyHandler, Request, build_opener

from .lab import BenchError, Lab, Server, run
from .load import api_key

Settings = Mapping[str, object]

ADMIN_TOKEN = "a-token-that-only-the-benchmark-uses"
THREE_LIMITS: Settings = {
    "burst": {"rate": "1000000/s"},
    "minute": {"rate": "100000000/min", "algorithm": "sliding_window"},
    "monthly": {"quota": "1000000000/month"},
}


@dataclass(frozen=True)
class WeirServer(Server):
    admin_port: int

    def admin(self, method: str, path: str) -> str:
        url = f"http://127.0.0.1:{self.admin_port}{path}"
        request = Request(url, method=method, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"})
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return str(response.read().decode())

    def check_store(self) -> None:
        """A gateway that had fallen back to counting locally would look cheaper than it is."""
        for line in self.admin("GET", "/metrics").splitlines():
            if line.startswith("weir_store_errors_total") and float(line.split()[-1]) > 0:
                raise BenchError(f"Redis failed during the measurement: {line}")


@dataclass(frozen=True)
class Weir:
    """`limits` are the tier's, or top-level ones where there are no consumers. `route`, `upstream`
    and `top` add settings to the main route, the upstream and the file, and `each_route` to each
    of the further `routes`."""

    limits: Settings = field(default_factory=lambda: THREE_LIMITS)
    shared: bool = False
    consumers: int = 1000
    routes: int = 0
    tls: bool = False
    route: Settings = field(default_factory=dict)
    each_route: Settings = field(default_factory=dict)
    upstream: Settings = field(default_factory=dict)
    top: Settings = field(default_factory=dict)

    def version(self) -> str:
        return run([binary(), "--version"]).strip()

    def start(self, lab: Lab) -> WeirServer:
        port, admin_port = lab.port(), lab.port()
        server = lab.serve([binary(), "run", "-c", self.configure(lab, port, admin_port)], port)
        return WeirServer(server.pid, port, admin_port)

    def configure(self, lab: Lab, port: int, admin_port: int) -> str:
        listener: dict[str, object] = {"address": f"127.0.0.1:{port}"}
        if self.tls:
            listener["tls"] = dict(zip(("cert", "key"), lab.certificate, strict=True))
        to_api = {"upstream": "api"}
        further = {**to_api, **self.each_route}
        settings: dict[str, object] = {
            "listen": [listener],
            "threads": 1,
            "admin": {"listen": f"127.0.0.1:{admin_port}", "token": ADMIN_TOKEN},
            "upstreams": {
                "api": {"servers": [f"http://127.0.0.1:{lab.api.port}"], **self.upstream}
            },
            "routes": {
                "all": {"prefix": "/", **to_api, **self.route},
                "refuse": {"prefix": "/refuse", **to_api, "limits": {"once": {"rate": "1/min"}}},
                **{f"r{n}": {"prefix": f"/r{n}", **further} for n in range(self.routes)},
            },
        }
        if self.shared:
            settings["store"] = {"redis": f"redis://127.0.0.1:{lab.redis.port}"}
        if self.consumers:
            settings["tiers"] = {"plan": {"limits": self.limits}}
            settings["consumers"] = {
                f"c{n}": {"tier": "plan", "keys": [api_key(n)]} for n in range(self.consumers)
            }
        else:
            settings["limits"] = self.limits
        return lab.write("gateway.yaml", json.dumps({**settings, **self.top}, indent=1))


def binary() -> str:
    return os.path.abspath(os.environ["WEIR_BIN"])


def per_key(rate: str) -> Settings:
    """One token bucket for each API key, where keys are not configured."""
    return {"bucket": {"rate": rate, "per": "header:X-Api-Key"}}
