pub fn now_ms() -> Option<u64> {
    None
}
