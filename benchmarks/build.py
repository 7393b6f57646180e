"""Compiles the bundles that the benchmarks call. Needs Kiln, but no GPU and no PyTorch."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from table import OTHER_PROGRAMS, ROOT, ROWS, Program, select


def build(program: Program, arguments: argparse.Namespace) -> bool:
    folder: Path = arguments.output
    manifest = folder / f"{program.stem}.json"
    # A failure must not leave an older compiler's bundle to be timed.
    manifest.unlink(missing_ok=True)
    command = [arguments.compiler.resolve(), ROOT / program.source, "--emit=shared", "-o", folder]
    command += ["--target", program.target or arguments.target]
    command += ["--prefix", program.prefix] if program.prefix else []
    command += ["--tuning", arguments.tuning] if arguments.tuning else []
    for shape in program.shapes:
        command += ["--shape", shape]

    start = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    verdict = "FAILED" if process.returncode else "ok"
    seconds, megabytes = time.perf_counter() - start, usage.ru_maxrss / 1024
    print(f"{program.stem:32} {verdict:6} {seconds:5.1f} s {megabytes:5.0f} MB", flush=True)
    return process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="sections or globs of rows (default: all)")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--compiler", type=Path, default=ROOT / "build/bin/kernel-compile")
    parser.add_argument("--target", default="sm_90a")
    parser.add_argument("--tuning", type=Path)
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if not arguments.compiler.exists():
        parser.error(f"there is no {arguments.compiler}; build Kiln, or give --compiler")

    programs = {row.name: row.program for row in ROWS} | OTHER_PROGRAMS
    wanted = dict.fromkeys(programs[name] for name in select(list(programs), arguments.rows))
    arguments.output.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        built = list(pool.map(lambda program: build(program, arguments), wanted))
    # The libraries hold the cubins, and the folder may have to be copied to another machine.
    for program in wanted:
        for pattern in (".c", ".h", "*.cubin"):
            for file in arguments.output.glob(program.stem + pattern):
                file.unlink()
    return 0 if all(built) else 1


if __name__ == "__main__":
    sys.exit(main())
