//! One entry point's wasm, and the JavaScript that binds it.

use std::path::Path;

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use wasm_bindgen_cli_support::Bindgen;
use xshell::{Shell, cmd};

use crate::{build, setup::WASM_TARGET};

/// Builds the crate with `feature`, writes its bindings and its inline copy into `out`, and returns the wasm.
pub fn build(sh: &Shell, feature: &str, out: &Path) -> Result<Vec<u8>> {
    let cargo = cmd!(sh, "cargo build --locked --package wakeline-client-wasm --profile wasm --target {WASM_TARGET}");
    cargo.args(["--features", feature]).run()?;
    let compiled = build::target(sh).join(WASM_TARGET).join("wasm/wakeline_client_wasm.wasm");

    // The style without modules is a single expression, which can wait in a function until it is needed. So importing
    // the package touches no global. `reader` is an import of the wasm's, and the unused parameter keeps it from looking for its own script tag.
    let mut bindgen = Bindgen::new();
    bindgen.input_path(compiled).no_modules(true)?.omit_default_module_path(true).typescript(true);
    let mut bound = bindgen.remove_name_section(true).remove_producers_section(true).generate_output()?;
    let script =
        format!("export function createBindings(reader, document) {{\n{}\nreturn wasm_bindgen\n}}\n", bound.js());
    sh.write_file(out.join(format!("{feature}.js")), script)?;
    sh.write_file(out.join(format!("{feature}.d.ts")), declarations(bound.ts().unwrap_or_default()))?;

    let wasm = optimized(sh, feature, &bound.wasm_mut().emit_wasm())?;
    sh.write_file(
        out.join(format!("{feature}-inline.js")),
        format!("export const wasm = \"{}\"\n", BASE64.encode(&wasm)),
    )?;
    sh.write_file(out.join(format!("{feature}-inline.d.ts")), "export declare const wasm: string\n")?;
    Ok(wasm)
}

fn declarations(namespace: &str) -> String {
    let engine = if namespace.contains("class Engine") { "export import Engine = wasm_bindgen.Engine" } else { "" };
    format!(
        "{namespace}\n{engine}\n\
         export declare function createBindings(reader?: unknown): typeof wasm_bindgen & {{\n  \
           (options: {{ module_or_path: unknown }}): Promise<unknown>\n  \
           initSync(options: {{ module: BufferSource }}): unknown\n\
         }}\n"
    )
}

/// wasm-opt is slow, so its last result is kept beside its input.
fn optimized(sh: &Shell, feature: &str, wasm: &[u8]) -> Result<Vec<u8>> {
    let folder = build::target(sh).join("wasm-opt");
    let (input, output) = (folder.join(format!("{feature}-input.wasm")), folder.join(format!("{feature}.wasm")));
    if !sh.path_exists(&output) || sh.read_binary_file(&input).ok().as_deref() != Some(wasm) {
        sh.remove_path(&output)?;
        sh.write_file(&input, wasm)?;
        cmd!(sh, "npx wasm-opt -Oz --strip-target-features {input} --output {output}").run()?;
    }
    Ok(sh.read_binary_file(output)?)
}
