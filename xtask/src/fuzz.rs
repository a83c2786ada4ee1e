//! `cargo xtask fuzz`: each parser under libFuzzer, starting from its samples. What it learns is kept under target/.

use anyhow::Result;
use clap::Args;
use xshell::{Shell, cmd};

use crate::build;

const TARGETS: [&str; 5] = ["json", "capability", "frame", "chunk", "export"];

#[derive(Args)]
pub struct Fuzz {
    /// How long to run each target
    #[arg(long, default_value_t = 120)]
    seconds: u32,
    /// Which targets [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
}

impl Fuzz {
    pub fn run(&self, sh: &Shell) -> Result<()> {
        if which::which("cargo-fuzz").is_err() {
            cmd!(sh, "cargo install --locked cargo-fuzz").run()?;
        }
        sh.copy_file("Cargo.lock", "fuzz")?;
        let (folder, time) = (build::target(sh).join("fuzz"), format!("-max_total_time={}", self.seconds));
        for target in TARGETS
            .into_iter()
            .filter(|target| self.targets.is_empty() || self.targets.iter().any(|name| name == target))
        {
            let corpus = sh.create_dir(folder.join("corpus").join(target))?;
            // Wakeline's own code has no `unsafe`, so a sanitizer, which needs nightly Rust, would add little.
            cmd!(sh, "cargo fuzz run --sanitizer none --codegen-units 16 --target-dir {folder} {target} {corpus} fuzz/samples/{target} -- {time}").run()?;
        }
        Ok(())
    }
}
