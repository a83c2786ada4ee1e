//! Minting for backends that hold a secret, by the code that the server uses.

use wakeline_protocol::{
    Error, WorkspaceId,
    capability::{DEFAULT_KEY_ID, Key},
};
use wasm_bindgen::prelude::*;

use crate::values::{option, thrown, to_js};

#[wasm_bindgen]
pub fn mint(
    secret: String,
    key_id: Option<String>,
    workspace: Option<String>,
    request: JsValue,
    entropy: &[u8],
) -> Result<JsValue, JsValue> {
    let request = option(request)?;
    let mint = || {
        let workspace = WorkspaceId::new(workspace.as_deref().unwrap_or(WorkspaceId::DEFAULT))
            .map_err(|error| error.at("workspace"))?;
        let entropy = *entropy.first_chunk().ok_or_else(|| Error::invalid("too few random bytes"))?;
        Key::new(key_id.as_deref().unwrap_or(DEFAULT_KEY_ID), &secret.into())?.mint(
            workspace,
            &request,
            js_sys::Date::now() as u64,
            entropy,
        )
    };
    mint().map(|minted| to_js(&minted)).map_err(thrown)
}
