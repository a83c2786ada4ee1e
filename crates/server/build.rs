//! Lists the files of the built page, if there are any, for the server to include.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=page");
    let mut table = String::from("&[");
    for file in fs::read_dir(Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join("page"))? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') {
            table += &format!("({name:?}, include_bytes!({:?})),", file.path());
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("page.rs"), table + "]")
}
