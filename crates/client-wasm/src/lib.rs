//! The npm package's WebAssembly. Rust decides, and the JavaScript engine parses: entries never enter this module.

#[cfg(feature = "client")]
mod engine;
#[cfg(feature = "client")]
mod host;
#[cfg(feature = "mint")]
mod mint;
#[cfg(any(feature = "client", feature = "mint"))]
mod values;
