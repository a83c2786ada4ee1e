//! Erases what a run's row says no longer counts, a little at a time. The pages that this frees are used again.

use rusqlite::{Connection, Result};
use wakeline_protocol::{Generation, Seq};

use super::rows;
use crate::store::{Run, SnapshotMark};

/// One step erases about this much at most, so that other writers wait for milliseconds.
const STEP_CHUNKS: usize = 256;
const STEP_BYTES: usize = 1 << 20;
const STEP_RECORDS: usize = 2048;

/// Says whether nothing is left. None of the run's rows may be staged.
pub fn step(connection: &Connection, run: &Run) -> Result<bool> {
    let is_void = |(_, mark): &(String, SnapshotMark)| !run.stands(mark.generation, mark.through.seq);
    if let Some((key, _)) = snapshots(connection, run)?.into_iter().find(is_void) {
        connection.prepare_cached("DELETE FROM snapshots WHERE run = ? AND key = ?")?.execute((run.number, key))?;
        return Ok(false);
    }
    let Generation(born) = run.state.born;
    if erase_chunks(connection, run, (0, -1), (born, -1))? > 0 {
        return Ok(false);
    }
    if born > 0 && erase_records(connection, run)? > 0 {
        return Ok(false);
    }
    let authors = [Generation(0)].into_iter().chain(run.state.forks.iter().map(|fork| fork.generation));
    for generation in authors.take_while(|&generation| generation <= run.author_of(run.state.floor.seq)) {
        let through = run.erased_through(generation);
        if erase_chunks(connection, run, (generation.0, -1), (generation.0, through.get()))? > 0 {
            return Ok(false);
        }
        trim_chunk(connection, run, generation, through)?;
    }
    Ok(true)
}

pub fn snapshots(connection: &Connection, run: &Run) -> Result<Vec<(String, SnapshotMark)>> {
    let mut select =
        connection.prepare_cached(&format!("SELECT {}, key FROM snapshots WHERE run = ?", rows::SNAPSHOT_MARK))?;
    select.query_map([run.number], |row| Ok((row.get("key")?, rows::snapshot_mark(row)?)))?.collect()
}

/// Erases the first chunks that end after one generation and number, and not after another. Returns how many.
fn erase_chunks(connection: &Connection, run: &Run, after: (u32, i64), through: (u32, i64)) -> Result<usize> {
    let mut select = connection.prepare_cached(
        "SELECT i.generation, i.last_seq, i.chunk, coalesce(length(c.body), 0) FROM chunk_index i LEFT JOIN chunks c ON c.id = i.chunk
         WHERE i.run = ? AND (i.generation, i.last_seq) > (?, ?) AND (i.generation, i.last_seq) <= (?, ?)
         ORDER BY i.generation, i.last_seq LIMIT ?",
    )?;
    let (mut found, mut chosen, mut bytes) =
        (select.query((run.number, after.0, after.1, through.0, through.1, STEP_CHUNKS))?, Vec::new(), 0);
    while bytes < STEP_BYTES
        && let Some(row) = found.next()?
    {
        let (generation, last, id, length): (u32, i64, i64, usize) = row.try_into()?;
        chosen.push((generation, last, id));
        bytes += length;
    }
    drop(found);
    let mut erase = connection.prepare_cached("DELETE FROM chunks WHERE id = ?")?;
    let mut unindex =
        connection.prepare_cached("DELETE FROM chunk_index WHERE run = ? AND generation = ? AND last_seq = ?")?;
    for &(generation, last, id) in &chosen {
        erase.execute([id])?;
        unindex.execute((run.number, generation, last))?;
    }
    Ok(chosen.len())
}

/// Erases some records of deleted generations, and returns how many. As one `DELETE … IN`, SQLite would walk all the rest.
fn erase_records(connection: &Connection, run: &Run) -> Result<usize> {
    let mut select = connection
        .prepare_cached("SELECT key, generation, seq FROM records WHERE run = ? AND generation < ? LIMIT ?")?;
    let found = select.query_map((run.number, run.state.born.0, STEP_RECORDS), |row| row.try_into())?;
    let chosen: Vec<(Vec<u8>, u32, i64)> = found.collect::<Result<_>>()?;
    let mut erase =
        connection.prepare_cached("DELETE FROM records WHERE run = ? AND key = ? AND generation = ? AND seq = ?")?;
    chosen.iter().map(|(key, generation, seq)| erase.execute((run.number, key, generation, seq))).sum()
}

/// Rewrites the chunk that has entries on both sides of `through`, if there is one.
fn trim_chunk(connection: &Connection, run: &Run, generation: Generation, through: Seq) -> Result<()> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {}, id FROM chunks WHERE first_seq <= ?3 AND id =
             (SELECT chunk FROM chunk_index WHERE run = ?1 AND generation = ?2 ORDER BY last_seq LIMIT 1)",
        rows::CHUNK
    ))?;
    let found: Result<Vec<_>> = select
        .query_map((run.number, generation.0, through.get()), |row| Ok((rows::chunk(row)?, row.get::<_, i64>("id")?)))?
        .collect();
    for (chunk, id) in found?.into_iter().filter_map(|(chunk, id)| Some((chunk.after(through)?, id))) {
        connection.execute(
            "UPDATE chunks SET first_seq = ?, body = ? WHERE id = ?",
            (chunk.first.get(), chunk.body.as_stored(), id),
        )?;
    }
    Ok(())
}
