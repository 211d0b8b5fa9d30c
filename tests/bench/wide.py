"""Every feature's cost, with nginx beside it where nginx does that work."""

from dataclasses import dataclass, field, replace

from .lab import BODY_SIZES
from .load import JWT_SECRET, Load
from .peers import Nginx
from .session import Contender, Row, Session, medians
from .weir import THREE_LIMITS, Settings, Weir, per_key


@dataclass(frozen=True)
class Scenario:
    name: str
    weir: Weir = field(default_factory=Weir)
    load: Load = field(default_factory=Load)
    nginx: Nginx | None = None

    def shared(self) -> "Scenario":
        return Scenario(f"{self.name}, Redis", replace(self.weir, shared=True), self.load)


ALGORITHMS: dict[str, Settings] = {
    "Token bucket": {"rate": "1000000/s"},
    "Fixed window": {"rate": "100000000/min", "algorithm": "fixed_window"},
    "Sliding window": {"rate": "100000000/min", "algorithm": "sliding_window"},
    "Sliding log": {"rate": "1000/s", "algorithm": "sliding_log"},
    "Leaky bucket": {"rate": "1000000/s", "algorithm": "leaky_bucket", "size": 1000},
    "Concurrency": {"concurrency": 1000},
    "Quota": {"quota": "1000000000/month"},
    "Rolling quota": {"quota": "1000000000/30d", "rolling": True},
}
KEY = "X-Api-Key: {key}"
COLD = Load(headers=("X-Api-Key: {serial}",), keys=1)
CLOSING = Load(headers=(KEY, "Connection: close"))
METERED = Weir(
    {**THREE_LIMITS, "tokens": {"quota": "1000000000000/month", "unit": "tokens"}},
    route={"meters": {"tokens": {"reserve": 100, "from": "body:/usage/total_tokens"}}},
)
JWT = Weir(top={"auth": {"jwt": {"secret": JWT_SECRET, "default_tier": "plan"}}})

ON_BOTH_STORES = [
    Scenario("Three limits", nginx=Nginx()),
    *(
        Scenario(name, Weir({"one": limit}), nginx=Nginx(limits=1) if "bucket" in name else None)
        for name, limit in ALGORITHMS.items()
    ),
    Scenario("One hot key", load=Load(keys=1), nginx=Nginx()),
    Scenario("Cold keys", Weir(per_key("1000/h"), consumers=0), COLD, Nginx(1, "1r/m", "256m")),
    Scenario("Meter", METERED),
    Scenario("Queue", Weir(upstream={"queue": {"rate": "1000000/s", "concurrency": 32}})),
    Scenario(
        "Idempotency",
        Weir(route={"idempotency": {"required": True}}),
        Load(headers=(KEY, "Idempotency-Key: {serial}"), upload=100),
    ),
    *(
        Scenario(
            f"A limit on each route, {n:,}",
            Weir(routes=n, each_route={"limits": {"own": ALGORITHMS["Sliding window"]}}),
            Load("/r{route}/items", routes=n),
        )
        for n in (1, 10_000)
    ),
]
SCENARIOS = [
    *(each for scenario in ON_BOTH_STORES for each in (scenario, scenario.shared())),
    *(
        Scenario(
            f"Routes, {n:,}", Weir(routes=n), Load("/r{route}/items", routes=n), Nginx(routes=n)
        )
        for n in (1, 10_000)
    ),
    *(
        Scenario(f"Consumers, {n:,}", Weir(consumers=n), Load(keys=n), Nginx())
        for n in (10, 100_000)
    ),
    *(
        Scenario(f"Download, {name}", load=Load(f"/body/{name}", connections=16), nginx=Nginx())
        for name in BODY_SIZES
    ),
    *(
        Scenario(
            f"Upload, {name}", Weir(), Load("/upload", keys=1, upload=size, connections=16), Nginx()
        )
        for name, size in BODY_SIZES.items()
    ),
    Scenario("TLS", Weir(tls=True), Load(tls=True), Nginx(tls=True)),
    Scenario(
        "HTTP/2 over TLS", Weir(tls=True), Load(tls=True, http2=True), Nginx(tls=True, http2=True)
    ),
    Scenario("Connection per request", load=CLOSING, nginx=Nginx()),
    Scenario(
        "Connection per request, TLS", Weir(tls=True), replace(CLOSING, tls=True), Nginx(tls=True)
    ),
    Scenario("JWT", JWT, Load(headers=("Authorization: Bearer {token}",))),
    Scenario(
        "Access log", Weir(top={"log": {"access": "access.log"}}), nginx=Nginx(access_log=True)
    ),
]


def measure(session: Session) -> None:
    cases: dict[tuple[str, str], tuple[Contender, Load]] = {}
    for scenario in SCENARIOS:
        cases[scenario.name, "Weir"] = scenario.weir, scenario.load
        if scenario.nginx:
            cases[scenario.name, "nginx"] = scenario.nginx, scenario.load
    costs = medians(session.samples(cases))

    rows: list[Row] = []
    for scenario in SCENARIOS:
        weir, nginx = costs.get((scenario.name, "Weir")), costs.get((scenario.name, "nginx"))
        if weir or nginx:
            rows.append(
                {
                    "Scenario": scenario.name,
                    "Weir, µs": weir.total if weir else None,
                    "In Redis": weir.in_redis if weir and weir.in_redis else None,
                    "nginx, µs": nginx.total if nginx else None,
                    "Ratio": weir.total / nginx.total if weir and nginx else None,
                }
            )
    session.report("CPU time per request, by feature", rows)
