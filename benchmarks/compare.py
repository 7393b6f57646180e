"""Times Kiln beside the floors and its peers, checks every result, and judges each target."""

import argparse
import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import report
from report import Outcome
from table import COMPILE, READ, ROWS, Row, select

# A function of measure.py, and its arguments.
Job = tuple[Any, ...]


def serve(connection: Connection) -> None:
    # The workers fill the cores already.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    measure = importlib.import_module("measure")
    machine = measure.set_up()
    while True:
        name, *arguments = connection.recv()
        value, failure = None, ""
        try:
            value = getattr(measure, name)(*arguments)
        except Exception as error:
            failure = " ".join(repr(error).split())[:300]
        try:
            measure.release_memory()
        except RuntimeError as error:
            connection.send((machine, value, failure or repr(error)[:300], False))
            os._exit(1)
        connection.send((machine, value, failure, True))


class Worker:
    """A process with a CUDA context, which a faulty kernel can take down with no harm done."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, other_end = context.Pipe()
        self.process = context.Process(target=serve, args=(other_end,))
        self.process.start()
        other_end.close()
        self.machine = ""
        self.usable = True

    def finish(self, seconds: float) -> tuple[Any, str]:
        """The value of the job that was sent last, or why there is none."""
        self.usable = False
        try:
            if not self.connection.poll(seconds):
                return None, f"no answer in {seconds:.0f} s"
            self.machine, value, failure, self.usable = self.connection.recv()
            return value, failure
        except (EOFError, OSError):
            return None, "its process died"
        finally:
            if not self.usable:
                self.stop()

    def stop(self) -> None:
        self.process.kill()


def get_warm_jobs(rows: Sequence[Row], bundles: Path) -> list[Job]:
    jobs: list[Job] = [
        ("warm_peer", row, bundles, peer)
        for peer in ("DeepGEMM", COMPILE, "liger", READ)
        for row in rows
        if peer in row.peers
    ]
    for name in dict.fromkeys(name for row in rows for name in row.quantizers):
        shares = 4 if name.startswith("weight") else 15
        jobs += [("warm_torchao", name, share, shares) for share in range(shares)]
    return jobs


def warm(workers: list[Worker], jobs: list[Job], deadline: float) -> None:
    """Compiles the peers' kernels on all cores. A failure shows again when its row is timed."""
    idle = list(workers)
    busy: dict[Any, Worker] = {}
    while time.monotonic() < deadline and (busy or (jobs and idle)):
        while jobs and idle:
            worker = idle.pop(0)
            worker.connection.send(jobs.pop(0))
            busy[worker.connection] = worker
        for connection in wait(list(busy), deadline - time.monotonic()):
            worker = busy.pop(connection)
            worker.finish(0)
            idle += [worker] if worker.usable else []
    # What still runs would disturb the timing.
    for worker in busy.values():
        worker.finish(0)


def run(rows: Sequence[Row], workers: list[Worker], arguments: argparse.Namespace) -> int:
    start = time.monotonic()
    jobs = get_warm_jobs(rows, arguments.bundles)
    workers += [Worker() for _ in range(min(arguments.jobs, len(jobs)))]
    warm(workers, jobs, start + 0.6 * arguments.seconds)
    print(f"the peers took {time.monotonic() - start:.0f} s to compile", flush=True)

    machine, outcomes = "", []
    for row in rows:
        if time.monotonic() > start + arguments.seconds:
            print(f"out of time: {row.name} and the rows after it were not run")
            break
        if not any(worker.usable for worker in workers):
            workers.append(Worker())
        worker = next(worker for worker in workers if worker.usable)
        worker.connection.send(("measure", row, arguments.bundles))
        outcome, failure = worker.finish(arguments.row_seconds)
        if not any(worker.machine for worker in workers):
            print(f"PyTorch could not use a GPU: {failure}", file=sys.stderr)
            return 1
        machine = worker.machine or machine
        outcomes.append(outcome or Outcome(row.name, faults=[failure]))
        print(report.format_line(outcomes[-1]), flush=True)
        report.write_tables(arguments.output, machine, outcomes)
    report.write(arguments.output, machine, outcomes)
    print(f"{machine}; {time.monotonic() - start:.0f} s")
    return 1 if len(outcomes) < len(rows) or any(o.faults for o in outcomes) else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="sections or globs of rows (default: all)")
    parser.add_argument("--list", action="store_true", help="print the rows' names and stop")
    parser.add_argument("--bundles", type=Path, help="the folder that build.py filled")
    parser.add_argument("-o", "--output", type=Path, default=Path("results"))
    parser.add_argument("-j", "--jobs", type=int, default=min(16, os.cpu_count() or 1))
    parser.add_argument("--seconds", type=float, default=3600, help="start no row after this")
    parser.add_argument("--row-seconds", type=float, default=45, help="a row's time limit")
    arguments = parser.parse_args()
    names = select([row.name for row in ROWS], arguments.rows)
    if arguments.list:
        print("\n".join(names))
        return 0
    if not arguments.bundles or not arguments.bundles.is_dir():
        parser.error("give --bundles the folder that build.py filled")

    workers: list[Worker] = []
    try:
        return run([report.ROW_BY_NAME[name] for name in names], workers, arguments)
    finally:
        for worker in workers:
            worker.stop()


if __name__ == "__main__":
    sys.exit(main())
