//! `cargo xtask simulate`: many seeds of the simulator, and the proof that it notices a fault.

use anyhow::{Result, ensure};
use clap::Args;
use xshell::{Cmd, Shell, cmd};

use crate::build;

const TEST: &str = "simulation::every_follower_ends_equal_to_the_journal";

/// Each is a name, a file, a piece of it, and the fault to put in that piece's place.
const FAULTS: &[[&str; 4]] = &[
    [
        "reply before commit",
        "crates/server/src/journal/writer.rs",
        "self.outcome = Some(tx.apply(&self.op).await)",
        "_ = std::mem::replace(&mut self.caller, oneshot::channel().0).send(tx.apply(&self.op).await)",
    ],
    ["ignore atMs", "crates/server/src/journal/guards.rs", "cursor.at_ms.is_none_or(is_same)", "(true || is_same(0))"],
    [
        "move applied before apply returns",
        "crates/protocol/src/client/follower.rs",
        "self.applied.advance(&self.batches, applied)",
        "self.applied.advance(&self.batches, delivered + 0 * applied)",
    ],
];

#[derive(Args)]
pub struct Simulate {
    /// How many seeds to run
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Instead, plant each of three faults in a copy of the source, and check that some seed fails
    #[arg(long)]
    plant: bool,
}

impl Simulate {
    pub fn run(&self, sh: &Shell) -> Result<()> {
        if !self.plant {
            return Ok(self.test(sh).arg("--release").args(["--", "--nocapture"]).run()?);
        }
        // A folder of its own, or Cargo might take a faulty build for the real one later.
        let (target, copy) = (build::target(sh).join("planted"), sh.create_temp_dir()?);
        for file in cmd!(sh, "git ls-files --cached --others --exclude-standard").read()?.lines() {
            sh.write_file(copy.path().join(file), sh.read_binary_file(file)?)?;
        }
        let (_folder, _target) = (sh.push_dir(copy.path()), sh.push_env("CARGO_TARGET_DIR", target));
        for &[name, file, sound, faulty] in FAULTS {
            let source = sh.read_file(file)?;
            ensure!(source.matches(sound).count() == 1, "{file} no longer has the place for {name:?}");
            sh.write_file(file, source.replace(sound, faulty))?;
            let output = String::from_utf8(self.test(sh).ignore_status().output()?.stdout)?;
            let failure = output.lines().find(|line| line.starts_with("seed ") && line.ends_with(" failed"));
            ensure!(failure.is_some(), "no seed failed with {name:?}, or it did not build");
            println!("{name}: {}", failure.unwrap_or_default());
            sh.write_file(file, source)?;
        }
        Ok(())
    }

    fn test<'a>(&self, sh: &'a Shell) -> Cmd<'a> {
        let test = cmd!(sh, "cargo test --locked --package wakeline --lib {TEST}");
        test.env("SIMULATION_SEEDS", self.seeds.to_string()).env("SIMULATION_FIRST", self.first.to_string())
    }
}
