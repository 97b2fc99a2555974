//! Compiles the launcher, so that `muster` carries it however it was installed.

use std::{env, error::Error, path::PathBuf, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=../launcher/src");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([
        "../launcher/src/main.rs",
        "--edition=2024",
        "--crate-name=launcher",
        "--target",
        &env::var("TARGET")?,
    ]);
    // Static, because it must run on hosts with any C library.
    rustc.args(["-Ctarget-feature=+crt-static", "-Copt-level=s", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    match rustc.arg("-o").arg(PathBuf::from(env::var("OUT_DIR")?).join("launcher")).status()?.success() {
        true => Ok(()),
        false => Err("cannot build the launcher: it needs the static C library (libc6-dev, or glibc-static)".into()),
    }
}
