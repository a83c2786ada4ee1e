//! `cargo xtask`: every job in this repository that takes more than one command, with its set-up.

mod build;
mod fuzz;
mod setup;
mod simulate;
mod types;
mod wasm;

use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build everything, and run a server with a scripted agent
    #[command(trailing_var_arg = true, disable_help_flag = true)]
    Demo {
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run the linters and every test
    Test,
    /// Run the linters only
    Lint,
    /// Write dist/wakeline and the npm tarball, which are what the black-box tests run
    Build,
    /// Write dist/wakeline, the npm tarball, and crates that include the built page
    Dist,
    /// Run the seeded simulator
    Simulate(simulate::Simulate),
    /// Fuzz the parsers
    Fuzz(fuzz::Fuzz),
    /// Measure Wakeline beside its peers; --help lists the options
    #[command(trailing_var_arg = true, disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(Path::new(&sh.var("CARGO_MANIFEST_DIR")?).parent().context("run this as `cargo xtask`")?);
    setup::toolchain(&sh)?;
    match task {
        Task::Demo { args } => {
            let server = build::server(&sh)?;
            Ok(cmd!(sh, "{server} demo {args...}").quiet().run()?)
        }
        Task::Simulate(simulate) => simulate.run(&sh),
        Task::Fuzz(fuzz) => fuzz.run(&sh),
        Task::Test => test(&sh),
        Task::Lint => build::package(&sh).and_then(|()| lint(&sh)),
        Task::Build => build::dist(&sh),
        Task::Dist => build::dist(&sh).and_then(|()| build::crates(&sh)),
        Task::Bench { args } => {
            setup::test_programs(&sh)?;
            let (server, peers) = (build::server(&sh)?, build::target(&sh).join("peers"));
            let bench = cmd!(sh, "cargo run --release --locked --package wakeline-bench --");
            Ok(bench.args(["--package", "npm", "--wakeline"]).arg(server).arg("--peers").arg(peers).args(args).run()?)
        }
    }
}

fn test(sh: &Shell) -> Result<()> {
    setup::test_programs(sh)?;
    build::dist(sh)?;
    lint(sh)?;
    cmd!(sh, "cargo test --locked --workspace").run()?;
    let mut files = sh.read_dir("tests")?;
    files.retain(|path| path.to_string_lossy().ends_with(".test.mjs"));
    // One file at a time: several of them load the machine, and others watch a clock.
    Ok(cmd!(sh, "node --test --test-concurrency=1 --test-reporter=spec {files...}").run()?)
}

/// The package must have been built, for its generated types.
fn lint(sh: &Shell) -> Result<()> {
    setup::linters(sh)?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo fmt --manifest-path fuzz/Cargo.toml --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings").run()?;
    // Alone, and for a target that has no std: built with the others, it would be lent their features.
    let no_std = setup::NO_STD_TARGET;
    cmd!(sh, "cargo check --locked --package wakeline-protocol --target {no_std}").run()?;
    cmd!(sh, "npx tsc --project www").run()?;
    Ok(cmd!(sh, "npx oxlint --deny-warnings").run()?)
}
