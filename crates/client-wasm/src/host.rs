//! What the engine asks of JavaScript: sockets, fetches, one timer, and a look into parsed messages.
//!
//! None of these throws, or calls back into the engine before it returns.

use js_sys::Reflect;
use serde::de::DeserializeOwned;
use wakeline_protocol::{
    Cursor, Seq,
    client::{Document, Mark},
};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// `Driver` in the package's `driver.ts`.
    pub type Host;

    #[wasm_bindgen(method, js_name = askCapability)]
    pub fn ask_capability(host: &Host, job: Option<u32>);
    #[wasm_bindgen(method, js_name = openSocket)]
    pub fn open_socket(host: &Host, id: u32, path: &str);
    #[wasm_bindgen(method)]
    pub fn send(host: &Host, text: &str);
    #[wasm_bindgen(method, js_name = closeSocket)]
    pub fn close_socket(host: &Host);
    #[wasm_bindgen(method)]
    pub fn fetch(
        host: &Host,
        id: u32,
        method: &str,
        path: &str,
        capability: &str,
        branch: Option<&str>,
        body: Option<&str>,
    );
    #[wasm_bindgen(method, js_name = abortFetch)]
    pub fn abort_fetch(host: &Host, id: u32);
    /// Replaces the timer, or with no delay removes it.
    #[wasm_bindgen(method, js_name = setTimer)]
    pub fn set_timer(host: &Host, delay_ms: Option<f64>);

    #[wasm_bindgen(method, js_name = setStatus)]
    pub fn status(host: &Host, status: JsValue);
    #[wasm_bindgen(method)]
    pub fn answered(host: &Host, job: u32, result: JsValue);
    #[wasm_bindgen(method)]
    pub fn entries(host: &Host, job: u32, message: JsValue, skip: usize);
    #[wasm_bindgen(method, js_name = caughtUp)]
    pub fn caught_up(host: &Host, job: u32);
    #[wasm_bindgen(method)]
    pub fn interrupted(host: &Host, job: u32, refusal: JsValue);
    #[wasm_bindgen(method)]
    pub fn forgotten(host: &Host, job: u32, run_id: &str);
    #[wasm_bindgen(method)]
    pub fn finished(host: &Host, job: u32);
    #[wasm_bindgen(method)]
    pub fn acknowledged(host: &Host, job: u32, entries: usize);
    #[wasm_bindgen(method)]
    pub fn failed(host: &Host, job: u32, error: JsValue);

}

#[wasm_bindgen]
extern "C" {
    /// For each of a message's entries, the index of its run's cursor, its `seq` and its time. `instance.ts` provides it.
    #[wasm_bindgen(js_namespace = reader)]
    fn columns(message: &JsValue) -> Option<Vec<f64>>;
}

/// What `JSON.parse` made of a message.
pub struct Parsed(pub JsValue);

impl Parsed {
    /// `undefined` stands for text that was not JSON.
    pub fn new(value: JsValue) -> Option<Self> {
        (!value.is_undefined()).then_some(Self(value))
    }
}

impl Document for Parsed {
    fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        serde_wasm_bindgen::from_value(self.0.clone()).ok()
    }

    fn field(&self, name: &str) -> Option<Self> {
        Self::new(Reflect::get(&self.0, &name.into()).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        Self::new(js_sys::JSON::parse(text).ok()?)
    }

    fn marks(&self, _: &[Cursor]) -> Option<Vec<Mark>> {
        let mark = |&[run, seq, at_ms]: &[f64; 3]| {
            Some(Mark { run: run as usize, seq: Seq::try_from(seq as i64).ok()?, at_ms: at_ms as u64 })
        };
        columns(&self.0)?.as_chunks().0.iter().map(mark).collect()
    }
}
