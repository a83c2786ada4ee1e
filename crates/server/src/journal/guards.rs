//! Whether a reader's cursor, or a writer's generation and fence, still stand.

use wakeline_protocol::{Code, Cursor, Error, Generation, Result, Resync, Rewind, Seq};

use crate::store::{Run, Window};

/// Refuses a write that was meant for another history of the run, so that a late retry undoes no rewind or deletion.
pub fn check_generation(run: &Run, claimed: Option<Generation>) -> Result<()> {
    let Some(claimed) = claimed.filter(|&claimed| claimed != run.generation()) else { return Ok(()) };
    Err(match run.boundary(claimed) {
        None => restored(run),
        Some(_) if claimed < run.state.born => {
            Error { deleted: Some(true), ..Error::lineage_changed("the run was deleted", rewind(run, Seq::START)) }
        }
        Some(boundary) => {
            Error { at_ms: boundary.at_ms, ..Error::lineage_changed("the run was rewound", rewind(run, boundary.seq)) }
        }
    })
}

/// While a run is claimed, lapsed or not, only the claimant writes to it.
pub fn check_fence(run: &Run, fence: Option<&str>) -> Result<()> {
    let why = match (&run.state.lease, fence) {
        (Some(lease), Some(fence)) if constant_time_eq::constant_time_eq(lease.fence.as_bytes(), fence.as_bytes()) => {
            return Ok(());
        }
        (None, None) => return Ok(()),
        // Closing ends the lease, and its holder may still be resending what came before.
        (None, Some(_)) if run.state.closed => return Ok(()),
        (None, Some(_)) => "nobody holds the run's lease any more",
        (Some(_), None) => "the run is claimed, and writing to it needs the lease's fence",
        (Some(_), Some(_)) => "another producer holds the run's lease",
    };
    Err(Error::new(Code::FenceLost, why))
}

pub fn check_open(run: &Run) -> Result<()> {
    if run.state.closed { Err(Error::new(Code::Closed, "the run is closed")) } else { Ok(()) }
}

/// Refuses a place before the floor.
pub fn check_floor(run: &Run, after: Seq) -> Result<()> {
    let resync =
        || Resync { run_id: run.key.run_id.clone(), checkpoint_seq: run.state.floor.seq, generation: run.generation() };
    if after < run.state.floor.seq { Err(Error::compacted(resync())) } else { Ok(()) }
}

/// The window must have been read from this cursor.
pub fn check_cursor(cursor: &Cursor, window: &Window) -> Result<()> {
    check_generation(&window.run, cursor.claimed_generation())?;
    check_floor(&window.run, cursor.after_seq)?;
    if holds_entry(cursor, window) { Ok(()) } else { Err(restored(&window.run)) }
}

/// Whether the entry at a cursor, which is not below the floor, is the one that its reader saw.
pub fn holds_entry(cursor: &Cursor, window: &Window) -> bool {
    let is_same = |at_ms| window.stamp(cursor.after_seq).at_ms == Some(at_ms);
    cursor.after_seq == Seq::START || (cursor.after_seq <= window.run.head && cursor.at_ms.is_none_or(is_same))
}

/// A restored database has the old generation and uses numbers again, so nothing of the reader's history can be trusted.
pub fn restored(run: &Run) -> Error {
    Error::lineage_changed(
        "this server does not hold that history of the run; it may have been restored",
        rewind(run, Seq::START),
    )
}

pub fn rewind(run: &Run, after_seq: Seq) -> Rewind {
    Rewind { run_id: run.key.run_id.clone(), generation: run.generation(), after_seq }
}
