"""Resident memory: at rest, for each key, and for each idle connection."""

import socket
import time

from .lab import new_lab
from .load import Load, Traffic
from .peers import Nginx
from .session import Contender, Row, Session, note
from .weir import Weir, per_key

IDLE_CONNECTIONS = 2000


def bytes_per_key(session: Session, work: str) -> dict[str, float]:
    # Slow rates, so that no bucket refills and is forgotten before the last one is made.
    contenders: dict[str, Contender] = {
        "Weir": Weir(per_key("1000/30d"), consumers=0),
        "nginx": Nginx(limits=1, rate="1r/m", zone="1024m"),
    }
    sizes = {
        name: _growth(contender, session.keys) / session.keys
        for name, contender in contenders.items()
        if session.wants(f"{work}: {name}")
    }
    session.report(
        f"{work}, one bucket, {session.keys:,} keys",
        [{"Gateway": name, "Bytes": size} for name, size in sizes.items()],
    )
    return sizes


def measure(session: Session) -> None:
    contenders: dict[str, Contender] = {
        "Weir, 10 consumers": Weir(consumers=10),
        "Weir, 100,000 consumers": Weir(consumers=100_000),
        "nginx": Nginx(),
    }
    rows: list[Row] = []
    for name, contender in contenders.items():
        if not session.wants(f"Memory: {name}"):
            continue
        with new_lab() as lab:
            traffic = Traffic(lab, gateway := contender.start(lab), Load())
            traffic.await_status()
            time.sleep(2)
            at_rest = gateway.resident_bytes()
            for _ in range(IDLE_CONNECTIONS):
                connection = socket.create_connection(("127.0.0.1", gateway.port))
                traffic.exchange(lab.cleanup.enter_context(connection))
            each = (gateway.resident_bytes() - at_rest) / IDLE_CONNECTIONS / 1e3
        # Traffic lets the allocator return what reading a large file took, which hides the rest.
        idle = None if isinstance(contender, Weir) and contender.consumers > 10 else each
        rows.append({"Gateway": name, "At rest, MB": at_rest / 1e6, "Idle connection, KB": idle})
    session.report("Memory", rows)


def _growth(contender: Contender, keys: int) -> int:
    with new_lab() as lab:
        gateway = contender.start(lab)
        # Connections and buffers come first, so that only the keys are counted.
        warm_up = Traffic(lab, gateway, Load())
        warm_up.await_status()
        warm_up.send(1)
        before = gateway.resident_bytes()
        traffic = Traffic(
            lab, gateway, Load(headers=("X-Api-Key: {serial}",), keys=1, serials=keys)
        )
        while traffic.serial < keys:
            traffic.send(2)
            note(f"{min(traffic.serial, keys):,} of {keys:,} keys")
        time.sleep(3)
        return gateway.resident_bytes() - before
