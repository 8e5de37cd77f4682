//! For build scripts: compiles a BPF program with clang.

use std::env;
use std::process::{Command, exit};

/// From `bpf/NAME.bpf.c` to `NAME.bpf.o` in cargo's output folder.
pub fn compile(name: &str) {
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-env-changed=CLANG");
    let var = |name: &str| env::var(name).expect("cargo sets it");
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let target = if var("CARGO_CFG_TARGET_ENDIAN") == "big" { "bpfeb" } else { "bpfel" };
    let status = Command::new(&clang)
        .args(["-O2", "-g", "-Wall", "-Werror", "-mcpu=v3", "-target", target, "-c", &format!("bpf/{name}.bpf.c")])
        // Debian keeps <asm/types.h> per architecture, where the BPF target does not look.
        .arg(format!("-I/usr/include/{}-linux-gnu", var("CARGO_CFG_TARGET_ARCH")))
        .arg(format!("-fdebug-prefix-map={}=.", var("CARGO_MANIFEST_DIR")))
        .args(["-o", &format!("{}/{name}.bpf.o", var("OUT_DIR"))])
        .status();
    if !status.as_ref().is_ok_and(|status| status.success()) {
        let cause = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        eprintln!(
            "Cannot compile the BPF programs with {clang} ({cause}). Install them: apt-get install clang libbpf-dev"
        );
        exit(1);
    }
}
