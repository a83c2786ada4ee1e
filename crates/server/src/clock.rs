//! The server's one source of wall time.

use std::time::{SystemTime, UNIX_EPOCH};

pub fn now_ms() -> u64 {
    #[cfg(test)]
    if let Some(virtual_ms) = crate::simulation::now_ms() {
        return virtual_ms;
    }
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
