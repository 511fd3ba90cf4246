//! Builds the worker as a static program, for `runtime::binary` to embed.
//!
//! Stable cargo cannot depend on a binary, or link just one package statically, so this runs a
//! cargo of its own. If `TOOLGATE_OTHER_WORKER` names a worker that was built for the other
//! architecture, that one is embedded too.

#![allow(clippy::disallowed_methods, reason = "the rule is for the gateway, not its build script")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Where an ELF header names the architecture, and the two values that matter.
const ELF_MACHINE: usize = 18;
const X86_64: u8 = 62;
const AARCH64: u8 = 183;

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    assert_eq!(variable("CARGO_CFG_TARGET_OS"), "linux", "toolgate runs on Linux only");
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(variable("OUT_DIR"));
    let target = variable("TARGET");
    for input in ["crates/worker", "crates/jail", "crates/protocol", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }

    // One folder serves every profile, so that check, test and release builds share one worker.
    let shared = out.ancestors().take(6).find(|folder| folder.join("CACHEDIR.TAG").exists());
    let folder = shared.unwrap_or(&out).join("embedded");

    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .current_dir(&root)
        .args(["build", "--locked", "--package=toolgate-worker", "--profile=worker"])
        // With an explicit target the flags below spare procedural macros, which cannot be static.
        .args(["--target", &target])
        .arg("--target-dir")
        .arg(&folder)
        // The outer cargo holds a lock on any build folder that the user has configured.
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // A fixed address spares each launcher 16,000 relocations.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CARGO_FEATURE_") {
            cargo.env_remove(name);
        }
    }
    assert!(
        cargo.status().expect("cargo runs").success(),
        "the worker did not build. If the linker misses -lc, install the static C library \
         (glibc-static on Fedora)"
    );

    let worker =
        fs::read(folder.join(target).join("worker/toolgate-worker")).expect("it was built");
    embed("WORKER", &worker, &out);

    println!("cargo::rerun-if-env-changed=TOOLGATE_OTHER_WORKER");
    let other = env::var_os("TOOLGATE_OTHER_WORKER").map(|path| root.join(path)).map(|path| {
        println!("cargo::rerun-if-changed={}", path.display());
        let other = fs::read(&path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
        let mut machines = [&worker, &other].map(|program| program.get(ELF_MACHINE));
        machines.sort_unstable();
        assert!(
            machines == [Some(&X86_64), Some(&AARCH64)],
            "one worker must be for x86-64, and one for arm64"
        );
        other
    });
    embed("OTHER_WORKER", &other.unwrap_or_default(), &out);
}

fn embed(name: &str, program: &[u8], out: &Path) {
    println!("cargo::rustc-env={name}_HASH={}", &blake3::hash(program).to_hex()[..16]);
    fs::write(out.join(name), program).expect("OUT_DIR is writable");
}
