//! Waits that grow with each failure and differ between clients, so that a crowd does not return at once.

const FIRST_MS: u64 = 250;
pub const RETRY_CAP_MS: u64 = 5_000;

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and says how long to wait: between a quarter and the whole of a ceiling that doubles.
    pub fn next_delay_ms(&mut self, cap_ms: u64, jitter: &mut Jitter) -> u64 {
        let ceiling = (FIRST_MS << self.failures).min(cap_ms);
        self.failures = (self.failures + 1).min(16);
        ceiling - jitter.below(ceiling * 3 / 4)
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Numbers that follow from a seed and look unrelated.
pub struct Jitter(pub u64);

impl Jitter {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % bound
    }
}
