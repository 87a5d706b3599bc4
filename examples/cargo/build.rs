use std::{env, path::PathBuf, process::Command};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    // With --cargo, cukiln prints which files and variables call for another run.
    let status = Command::new("cukiln")
        .args(["build", "--cargo", "--output"])
        .arg(out.join("kernels.kiln"))
        .arg("--rust")
        .arg(out.join("kernels.rs"))
        .status()
        .expect("cukiln must be on PATH");
    assert!(status.success(), "cukiln build failed");
}
