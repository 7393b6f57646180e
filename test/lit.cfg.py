# ruff: noqa: F821  (lit defines `config` and `lit_config`)
import os
import subprocess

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
    # In KiB. AddressSanitizer cannot start under any cap.
    ("%address_space", "unlimited" if config.sanitizer_flags else "2000000"),
    ("%cc", config.c_compiler),
    ("%cxx", config.cxx_compiler),
]

# The PyTorch that the scripts install, or else the user's own.
installed = os.path.join(config.kiln_source_dir, ".toolchain/pytorch/bin/python3")
python = os.environ.get("KILN_PYTHON") or (installed if os.path.exists(installed) else "python3")
config.substitutions.append(("%pytorch", python))
probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
if subprocess.run([python, "-c", probe], env=config.environment).returncode == 0:
    config.available_features.add("pytorch")
elif python != "python3":
    lit_config.fatal(f"{python} has no PyTorch")

probe = probe.replace("torch", "transformers")
if subprocess.run([python, "-c", probe], env=config.environment).returncode == 0:
    config.available_features.add("transformers")

# The tests of real models download them, with the user's own settings and cache.
if config.slow_tests:
    config.available_features.add("slow")
    for name, value in os.environ.items():
        if name.startswith(("HOME", "HF_", "SSL_")) or name.upper().endswith(
            ("_PROXY", "_CA_BUNDLE")
        ):
            config.environment[name] = value

# The stubs that the tools build get the sanitizers too.
if config.sanitizer_flags:
    config.available_features.add("sanitizers")
    config.environment["CC"] = f"{config.c_compiler} {config.sanitizer_flags}"
    # Their programs are built as a user's are, and could not load a sanitized driver.
    config.excludes += ["pytorch.test", "Peers"]
