//! Compiles ../rms_norm.mlir, builds its stub, and has bindgen read its header.
//! kernel-compile and bindgen must be in PATH. KILN_FLAGS replaces the default
//! flags: with "--target sm_90a --simulate" the program needs no GPU.

use std::env;
use std::process::Command;

fn run(command: &mut Command) {
    let status = command
        .status()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

fn main() {
    let program = "../rms_norm.mlir";
    let out = env::var("OUT_DIR").unwrap();
    let flags = env::var("KILN_FLAGS").unwrap_or_else(|_| "--target sm_90a".into());

    run(Command::new("kernel-compile")
        .args([program, "-o", &out])
        .args(flags.split_whitespace()));
    let in_out = |tool: &str, args: &[&str]| run(Command::new(tool).args(args).current_dir(&out));
    in_out("cc", &["-O2", "-fPIC", "-c", "rms_norm.c"]);
    in_out("ar", &["rcs", "librms_norm.a", "rms_norm.o"]);
    in_out(
        "bindgen",
        &[
            "rms_norm.h",
            "--with-derive-default",
            "--no-layout-tests",
            "--allowlist-function=rms_norm.*",
            "--allowlist-var=KILN_.*",
            "--output=rms_norm.rs",
        ],
    );

    println!("cargo:rustc-link-search=native={out}");
    println!("cargo:rustc-link-lib=static=rms_norm");
    // For main.rs, which allocates memory. The stub finds the driver by itself.
    println!("cargo:rustc-link-arg=-l:libcuda.so.1");
    println!("cargo:rerun-if-changed={program}");
    println!("cargo:rerun-if-env-changed=KILN_FLAGS");
}
