//! Small values across the boundary: options and errors in, cursors and receipts out.

use serde::{Serialize, de::DeserializeOwned};
use wakeline_protocol::{Error, json};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// Only ever given what `serde_json` wrote.
    #[wasm_bindgen(js_namespace = JSON, js_name = parse)]
    fn parse_own(text: &str) -> JsValue;

    #[wasm_bindgen(js_name = String)]
    fn describe(value: &JsValue) -> String;
}

/// Through JSON, since its writer is here anyway for messages, and a second one would be a larger download.
pub fn to_js(value: &impl Serialize) -> JsValue {
    parse_own(&json::text(value))
}

/// An error's fields, for the TypeScript side to throw as a `WakelineError`.
pub fn thrown(error: Error) -> JsValue {
    to_js(&error)
}

/// Reads what the application passed.
pub fn option<T: DeserializeOwned>(value: JsValue) -> Result<T, JsValue> {
    serde_wasm_bindgen::from_value(value)
        .map_err(|cause| thrown(Error::invalid(describe(&cause.into()).trim_start_matches("Error: "))))
}
