//! The build, in the order that it depends on itself: wasm, the npm package, the page, the server.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{VERSION, types, wasm};

const PAGE: &str = "crates/server/page";

pub fn target(sh: &Shell) -> PathBuf {
    sh.current_dir().join(sh.var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn package(sh: &Shell) -> Result<()> {
    let generated = Path::new("npm/src/generated");
    let client = wasm::build(sh, "client", generated)?;
    wasm::build(sh, "mint", generated)?;
    sh.write_file(generated.join("wire.d.ts"), types::declarations())?;

    // Built aside and then copied, so that files of an earlier build do not linger.
    let staged = fresh_folder(sh, "npm")?;
    cmd!(sh, "npx tsc --project npm --outDir {staged}").run()?;
    sh.write_file(staged.join("wakeline.wasm"), client)?;
    mirror(sh, &staged, Path::new("npm/dist"))?;
    mirror(sh, generated, Path::new("npm/dist/generated"))
}

/// Returns the binary's path.
pub fn server(sh: &Shell) -> Result<PathBuf> {
    package(sh)?;
    let staged = fresh_folder(sh, "page")?;
    let bundle =
        cmd!(sh, "npx esbuild www/src/main.ts www/src/style.css --bundle --minify --format=esm --log-level=warning");
    bundle.arg(format!("--outdir={}", staged.display())).run()?;
    for file in sh.read_dir("www/public")?.into_iter().chain(["npm/dist/wakeline.wasm".into()]) {
        sh.copy_file(file, &staged)?;
    }
    mirror(sh, &staged, Path::new(PAGE))?;
    cmd!(sh, "cargo build --release --locked --package wakeline").run()?;
    Ok(target(sh).join("release").join(format!("wakeline{}", std::env::consts::EXE_SUFFIX)))
}

pub fn dist(sh: &Shell) -> Result<()> {
    let server = server(sh)?;
    // Renamed into place, since the old one may be running.
    let (dist, name) = (sh.create_dir("dist")?, server.file_name().unwrap_or_default());
    sh.copy_file(&server, dist.join("unfinished"))?;
    std::fs::rename(dist.join("unfinished"), dist.join(name))?;
    sh.copy_file("LICENSE", "npm")?;
    Ok(cmd!(sh, "npm pack --workspace wakeline --pack-destination dist --loglevel warn").run()?)
}

pub fn crates(sh: &Shell) -> Result<()> {
    // The page is a built file, which Git ignores and the crate includes.
    cmd!(sh, "cargo package --locked --allow-dirty --no-verify --package wakeline-protocol --package wakeline")
        .run()?;
    for name in ["wakeline-protocol", "wakeline"] {
        sh.copy_file(target(sh).join(format!("package/{name}-{VERSION}.crate")), "dist")?;
    }
    Ok(())
}

fn fresh_folder(sh: &Shell, name: &str) -> Result<PathBuf> {
    let folder = target(sh).join("staged").join(name);
    sh.remove_path(&folder)?;
    Ok(sh.create_dir(folder)?)
}

/// Makes the visible files of `to` those of `from`. It touches none that is already right, or Cargo would build again.
fn mirror(sh: &Shell, from: &Path, to: &Path) -> Result<()> {
    let to = sh.create_dir(to)?;
    for old in sh.read_dir(&to)? {
        let name = old.file_name().unwrap_or_default();
        if old.is_file() && !name.to_string_lossy().starts_with('.') && !sh.path_exists(from.join(name)) {
            sh.remove_path(old)?;
        }
    }
    for file in sh.read_dir(from)? {
        let (contents, copy) = (sh.read_binary_file(&file)?, to.join(file.file_name().unwrap_or_default()));
        if sh.read_binary_file(&copy).ok().as_ref() != Some(&contents) {
            sh.write_file(copy, contents)?;
        }
    }
    Ok(())
}
