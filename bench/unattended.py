"""How many small jobs two workers finish in a second, and what `parallel` gains against a slow service."""

import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from clauses import Timer, timer_for
from servers import serve

JOBS, ROWS, LATENCY = 1000, 400, 0.020


class SlowService(BaseHTTPRequestHandler):
    """A collection that is always empty, and takes any row."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def answer(self, body: bytes) -> None:
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        time.sleep(LATENCY)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        self.answer(b"[]")

    def do_POST(self) -> None:
        self.answer(b"{}")

    def log_message(self, format: str, *args: object) -> None:
        pass


def requests(timer: Timer) -> None:
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowService) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sync = (
            f"attach 'http://127.0.0.1:{server.server_port}' as s; sync (select range as id from range({ROWS})) to t@s"
        )
        for parallel in (1, 8):
            timer.report(f"{ROWS} rows at 20 ms, parallel {parallel}", f"{sync} parallel {parallel}")
        server.shutdown()


def jobs(timer: Timer) -> None:
    with serve("pg") as pg:
        url = f"postgres://postgres@127.0.0.1:{pg.port}/postgres"
        syncql = [str(timer.binary), "--home", url]
        script = f"attach '{url}' as d; sync (select range as id from range(10)) to source@d identified by id;"
        for number in range(JOBS):
            script += f"create job j{number} every 1 days as sync source@d to t{number}@d;"
        subprocess.run(syncql, input=script, text=True, stdout=subprocess.DEVNULL, check=True)
        start = time.perf_counter()
        workers = [
            subprocess.Popen([*syncql, "worker", "--until-idle", "--name", name], stderr=subprocess.DEVNULL)
            for name in ("one", "two")
        ]
        if any(worker.wait() for worker in workers):
            raise RuntimeError("a worker failed")
        seconds = time.perf_counter() - start
        print(f"{f'{JOBS} jobs, two workers':44}{seconds:9.3f}  {JOBS / seconds:.0f} jobs a second", flush=True)
        runs = "select worker, status, count(*) as runs, sum(inserted) as inserted from runs@syncql group by all"
        subprocess.run([*syncql, "--format", "csv", "-c", runs], check=True)


def main() -> None:
    with timer_for("unattended", __doc__) as (timer, _):
        requests(timer)
        jobs(timer)


if __name__ == "__main__":
    main()
