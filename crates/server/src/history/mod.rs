//! A run's life after its first append: leases, closing, snapshots, compaction, rewinds and deletion.
//!
//! Each takes effect in one small commit, whatever the run's size. What follows later, such as a lease's lapse or the
//! erasing of entries, is a durable timer, so it happens after a restart too.

mod closing;
mod reshaping;
mod snapshots;
mod timers;

use wakeline_protocol::{Code, Error, Result};

pub use self::timers::run_timers;
use crate::store::Run;

fn check_exists(run: &Run) -> Result<()> {
    if run.state.exists { Ok(()) } else { Err(Error::new(Code::NotFound, "there is no such run")) }
}
