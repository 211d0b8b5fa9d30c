"""Servers on loopback, pinned to a core, and what they use."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

# The gateway has the first core to itself. The load, the API and Redis share the second.
CORES = sorted(os.sched_getaffinity(0))[:2]

ANSWER = '{"ok":true,"usage":{"total_tokens":7}}'
BODY_SIZES = {"1KB": 1_000, "100KB": 100_000, "10MB": 10_000_000}


class BenchError(Exception):
    """A measurement that cannot be taken, or whose figure would mean nothing."""


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def cpu_seconds(self) -> float:
        # The id that clock_getcpuclockid(3) gives; it counts every thread, to the nanosecond.
        return time.clock_gettime(~self.pid << 3 | 2)

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")


@dataclass
class Lab:
    """A folder and the servers of one measurement."""

    folder: Path
    cleanup: ExitStack

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def port(self) -> int:
        """A free port, which the system gives to nobody else until the measurement ends."""
        holder = self.cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])

    def serve(self, command: Sequence[str], port: int, *, core: int = CORES[0]) -> Server:
        log = self.folder / f"{port}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                ["taskset", "-c", str(core), *command],
                cwd=self.folder,
                stdout=output,
                stderr=output,
            )
        self.cleanup.callback(_stop, process)
        deadline = time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return Server(process.pid, port)
            time.sleep(0.01)
        raise BenchError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")

    def nginx_command(self, name: str, http: str, *, modules: str = "") -> list[str]:
        buffers = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        file = self.write(
            f"{name}.conf",
            f"""{modules}
            daemon off;
            master_process off;
            pid {name}.pid;
            error_log stderr crit;
            events {{ worker_connections 8192; }}
            http {{
              {" ".join(f"{kind}_temp_path {name}-{kind};" for kind in buffers)}
              access_log off;
              client_max_body_size 0;
              keepalive_requests 1000000000;
              {http}
            }}""",
        )
        return ["nginx", "-e", "stderr", "-p", str(self.folder), "-c", file]

    @cached_property
    def api(self) -> Server:
        """The upstream: a short JSON answer on any path, and a file at /body/SIZE."""
        (self.folder / "body").mkdir()
        for name, size in BODY_SIZES.items():
            with (self.folder / "body" / name).open("w") as file:
                file.truncate(size)
        port = self.port()
        site = f"""server {{
          listen 127.0.0.1:{port} backlog=4096;
          default_type application/json;
          location / {{ return 200 '{ANSWER}'; }}
          location /body/ {{ root .; sendfile on; }}
          # Unlike `return`, this reads the whole request before it answers.
          location /upload {{ mirror /; empty_gif; error_page 405 = /; }}
          client_body_buffer_size 10m;
        }}"""
        return self.serve(self.nginx_command("api", site), port, core=CORES[-1])

    @cached_property
    def redis(self) -> Server:
        port = self.port()
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        return self.serve(command, port, core=CORES[-1])

    @cached_property
    def certificate(self) -> tuple[str, str]:
        cert, key = str(self.folder / "cert.pem"), str(self.folder / "key.pem")
        request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost"
        run(["openssl", *request.split(), "-out", cert, "-keyout", key])
        return cert, key


@contextmanager
def new_lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="weir-bench-") as folder, ExitStack() as cleanup:
        yield Lab(Path(folder), cleanup)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """In good order if it can be, since a build that is being profiled saves its counts at exit."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()


def run(command: Sequence[str]) -> str:
    """All that a program prints."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise BenchError(f"{command[0]} failed:\n{(result.stdout + result.stderr)[-2000:]}")
    return result.stdout + result.stderr
