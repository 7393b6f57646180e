"""The cache of bundles. A script stands in front of kernel-compile, and counts its runs."""

import contextlib
import io
import json
import os
import shutil
import signal
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch

from kiln_torch import KilnError, compiling, tools

COMPILER = shutil.which("kernel-compile")
PROGRAM = """func.func @twice(%x: tensor<1x8xf32>) -> tensor<1x8xf32> {
  %y = arith.addf %x, %x : tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}"""
# Its last argument is the folder to write to.
PRETEND = 'for out; do :; done; echo {} > "$out/twice.json"; echo library > "$out/twice.so"'


def provide(program=PROGRAM, target="sm_90a"):
    return compiling.compile_ahead(program, target=target, name="twice")


class Cache(unittest.TestCase):
    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(" é")))
        self.compiler, self.runs = self.folder / "kernel-compile", self.folder / "runs"
        self.runs.touch()
        self.install(PRETEND)
        self.said = stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        stack.enter_context(mock.patch.object(tools, "_list_installed", return_value=[]))
        settings = {"KILN_CACHE_DIR": f"{self.folder}/cache", "KILN_CACHE_TARGETS": ""}
        settings |= {"PATH": f"{self.folder}:{os.environ['PATH']}", "KILN_QUIET": ""}
        stack.enter_context(mock.patch.dict(os.environ, settings))

    def install(self, script):
        self.compiler.write_text(f'#!/bin/sh\necho $$ >> "{self.runs}"\n{script}\n')
        self.compiler.chmod(0o755)

    def count_runs(self):
        return len(self.runs.read_text().split())

    @unittest.skipIf(not COMPILER or torch.cuda.is_available(), "needs the simulator")
    def test_a_simulated_run_fills_a_cache_that_needs_no_compiler(self):
        self.install(f'exec "{COMPILER}" "$@"')
        os.environ["KILN_CACHE_TARGETS"] = "sm_90a"
        for _ in range(2):
            bundle = compiling.compile_cached(PROGRAM, device=torch.device("cpu"), name="twice")
            self.assertEqual(bundle.twice(torch.ones(1, 8)).tolist(), [[2] * 8])
        self.assertEqual(self.count_runs(), 2)
        self.assertEqual(self.said.getvalue().count("compiling 'twice' for the simulator"), 1)
        with self.assertRaisesRegex(KilnError, r"twice.mlir:2:\d+: error: .*arith.adf"):
            provide(PROGRAM.replace("addf", "adf"))

        moved = (self.folder / "cache").rename(self.folder / "moved")
        os.environ.update(PATH="", KILN_CACHE_DIR=str(moved))
        self.assertEqual(json.loads(provide().read_text())["targets"][0]["name"], "sm_90a")
        with mock.patch.object(torch.cuda, "get_device_capability", return_value=(9, 0)):
            bundle = compiling.compile_cached(PROGRAM, device=torch.device("cuda"), name="twice")
        with self.assertRaisesRegex(KilnError, "must be on a CUDA device"):
            bundle.twice(torch.ones(1, 8))
        with self.assertRaisesRegex(
            KilnError, "does not hold 'twice' for sm_89.*no kernel-compile"
        ):
            provide(target="sm_89")

    def test_all_that_decides_a_bundle_is_in_its_key(self):
        found = [provide(), provide(PROGRAM + " "), provide(target="sm_89")]
        self.install(PRETEND + " # another release")
        found.append(provide())
        for variable in "KILN_PTXAS", "KILN_LIBDEVICE", "CC":
            (self.folder / variable).write_text(variable)
            (self.folder / variable).chmod(0o755)
            os.environ[variable] = str(self.folder / variable)
            found.append(provide())
        self.assertEqual((len(set(found)), provide(), self.count_runs()), (7, found[-1], 7))

    def test_a_damaged_bundle_is_compiled_again(self):
        library = provide().with_suffix(".so")
        library.write_text("lib")
        provide()
        self.assertEqual((library.read_text(), self.count_runs()), ("library\n", 2))

    def test_callers_take_turns_and_one_compiles(self):
        self.install(f"sleep 1; {PRETEND}")
        with mock.patch.object(compiling, "SECONDS_BETWEEN_REPORTS", 0.2):
            found = set(ThreadPoolExecutor(4).map(provide, [PROGRAM] * 4))
        self.assertEqual((len(found), self.count_runs()), (1, 1))
        self.assertIn("still compiling 'twice' for sm_90a", self.said.getvalue())

    def test_a_compiler_that_outlives_its_python_is_waited_for(self):
        # The first run kills its parent, and later spoils the library.
        first = f'kill -9 $PPID; sleep 1; echo late > "$out/twice.so"; touch "{self.folder}/ended"'
        self.install(f'{PRETEND}\nif [ "$(wc -l < "{self.runs}")" = 1 ]; then {first}; fi')
        if not (child := os.fork()):
            with contextlib.suppress(BaseException):
                provide()
            os._exit(0)
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), -signal.SIGKILL)
        library = provide().with_suffix(".so")
        self.assertTrue((self.folder / "ended").exists())
        self.assertEqual((library.read_text(), self.count_runs()), ("library\n", 2))

    def test_failures_name_their_cause(self):
        self.install("exit 3")
        with self.assertRaisesRegex(KilnError, "ended with status 3"):
            provide()
        os.environ["KILN_CACHE_DIR"] = str(self.runs)
        with self.assertRaisesRegex(KilnError, "Not a directory.*KILN_CACHE_DIR"):
            provide()
        with self.assertRaisesRegex(KilnError, "but not on meta"):
            compiling.compile_cached(PROGRAM, device=torch.device("meta"), name="twice")
        with self.assertRaisesRegex(KilnError, "there is no kernel-absent; install"):
            compiling.find_tool("kernel-absent")
