//! Installs what a task needs and is missing, or says exactly what to run where it lacks the rights.

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

pub const WASM_TARGET: &str = "wasm32-unknown-unknown";
pub const NO_STD_TARGET: &str = "wasm32v1-none";

/// Each program that the tests run: the names that it goes by, and Debian's package of it.
const TEST_PROGRAMS: &[(&[&str], &str)] = &[
    (&["chromium", "chromium-browser", "google-chrome"], "chromium"),
    (&["nginx", "/usr/sbin/nginx"], "nginx-light"),
    (&["curl"], "curl"),
    (&["ps"], "procps"),
    (&["python3"], "python3"),
];

/// The wasm target and the npm packages.
pub fn toolchain(sh: &Shell) -> Result<()> {
    let advice = "install Node.js 20.19 or later, with npm: https://nodejs.org/";
    let version = cmd!(sh, "node --version").read().context(advice)?;
    let numbers: Vec<u32> =
        version.trim_start_matches('v').split('.').map_while(|number| number.parse().ok()).collect();
    ensure!(numbers >= vec![20, 19], "Node.js {version} is too old; {advice}");
    target(sh, WASM_TARGET)?;

    let (lock, installed) = (sh.read_file("package-lock.json")?, "node_modules/.installed-lock");
    if sh.read_file(installed).ok().as_ref() != Some(&lock) {
        cmd!(sh, "npm ci --no-audit --no-fund").run()?;
        sh.write_file(installed, lock)?;
    }
    Ok(())
}

pub fn linters(sh: &Shell) -> Result<()> {
    for (command, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if cmd!(sh, "cargo {command} --version").ignore_stderr().read().is_err() {
            cmd!(sh, "rustup component add {component}")
                .run()
                .with_context(|| format!("install Rust's {component}"))?;
        }
    }
    target(sh, NO_STD_TARGET)
}

pub fn test_programs(sh: &Shell) -> Result<()> {
    let is_missing = |names: &[&str]| names.iter().all(|name| which::which(name).is_err());
    let packages: Vec<_> =
        TEST_PROGRAMS.iter().filter(|(names, _)| is_missing(names)).map(|(_, package)| *package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    if is_missing(&["apt-get"]) || cmd!(sh, "id -u").read()? != "0" {
        let list = packages.join(" ");
        bail!(
            "the tests need programs that are not on PATH. On Debian, run:\n    sudo apt-get update && sudo apt-get install {list}"
        );
    }
    let _quiet = sh.push_env("DEBIAN_FRONTEND", "noninteractive");
    cmd!(sh, "apt-get update").run()?;
    Ok(cmd!(sh, "apt-get install --yes --no-install-recommends {packages...}").run()?)
}

fn target(sh: &Shell, name: &str) -> Result<()> {
    if !sh.path_exists(cmd!(sh, "rustc --print target-libdir --target {name}").read()?) {
        let advice = || format!("install Rust's standard library for {name}; with rustup: rustup target add {name}");
        cmd!(sh, "rustup target add {name}").run().with_context(advice)?;
    }
    Ok(())
}
