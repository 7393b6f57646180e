# ruff: noqa: F821  (lit defines `config`)
import os

import lit.formats

config.name = "Kiln"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "Unit"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.kiln_binary_dir, "test")

config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.kiln_binary_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
config.substitutions += [
    ("%examples", os.path.join(config.kiln_source_dir, "examples")),
    ("%root", config.kiln_source_dir),
    ("%build", config.kiln_binary_dir),
    ("%cc", config.c_compiler),
    ("%cxx", config.cxx_compiler),
]
