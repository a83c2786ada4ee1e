//! Following: one loop behind the WebSocket, Server-Sent Events and pages.
//!
//! A [`Follow`] is a cursor for each run and a line of the runs that may have more. Replay and live are not two modes, so
//! nothing can fall between them: each step reads from the cursor, and a commit only puts its run back in line.

mod filter;
mod frame;
mod listing;
mod page;

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use wakeline_protocol::{Cursor, Error, Grant, Result, RunId, Scope, Seq, Types, check_id, requests::Order};

use self::{
    filter::Filter,
    frame::{Selection, SharedFrames},
};
pub use self::{
    frame::{EventId, Frame, Room, Skin},
    page::check_version,
};
use crate::{
    journal::{Bell, Journal, Watch},
    store::{Amount, Listing, Window},
};

/// What one step reads when most of it may be skipped.
const SCAN: Amount = Amount { entries: 4096, bytes: 1 << 20 };

/// Opens follows, and answers reads and listings.
pub struct Reads {
    journal: Arc<Journal>,
    frames: SharedFrames,
}

pub struct Follow {
    reads: Arc<Reads>,
    watch: Watch,
    filter: Option<Filter>,
    skin: Skin,
    /// Whether the runs that were there at the start have been put in line.
    has_begun: bool,
    places: HashMap<RunId, Place>,
    /// Each run at most once. One that has had its turn goes to the back.
    line: VecDeque<RunId>,
}

struct Place {
    cursor: Cursor,
    is_in_line: bool,
    exists: bool,
}

pub enum Step {
    Frame(Frame),
    /// The next entry is larger than the room.
    NoRoom,
    /// Every cursor is at its run's tail. The bell rings when that changes.
    AtTail,
}

/// What to follow, and from where.
pub struct Target<'a> {
    pub scope: Scope,
    pub cursors: Vec<Cursor>,
    pub types: Option<&'a Types>,
}

impl Reads {
    pub fn new(journal: Arc<Journal>) -> Arc<Self> {
        Arc::new(Self { journal, frames: SharedFrames::default() })
    }

    /// Rings `bell`, with a socket skin's id, when there may be more to read.
    pub fn follow(self: &Arc<Self>, grant: &Grant, target: Target, skin: Skin, bell: Arc<Bell>) -> Result<Follow> {
        let limits = &self.journal.limits;
        if let Scope::Prefix(prefix) = &target.scope {
            check_prefix(prefix).map_err(|error| error.at("scope"))?;
        }
        let coverage = grant.cover(target.scope)?;
        let filter = target.types.map(|types| Filter::new(types, limits)).transpose()?;
        if target.cursors.len() > limits.scope_runs {
            return Err(too_many_runs(limits.scope_runs));
        }
        let mut places = HashMap::default();
        for (index, cursor) in target.cursors.into_iter().enumerate() {
            let refuse = |why| Err(Error::invalid(why).at(index.to_string()).at("cursors"));
            if !coverage.contains(&cursor.run_id) {
                return refuse("this cursor's run is outside the scope");
            }
            if places.insert(cursor.run_id.clone(), Place::at(cursor)).is_some() {
                return refuse("there are two cursors for one run");
            }
        }
        let id = if let Skin::Socket(id) = skin { id } else { 0 };
        let watch = self.journal.hub.watch(coverage, bell, id, limits.scope_runs);
        Ok(Follow { reads: self.clone(), watch, filter, skin, has_begun: false, places, line: VecDeque::new() })
    }

    /// A request's `limit` and `maxBytes`, checked and with their defaults.
    pub fn room(&self, limit: Option<usize>, max_bytes: Option<usize>) -> Result<Room> {
        let limits = &self.journal.limits;
        let entries = bounded("limit", limit, limits.default_page_entries, limits.page_entries)?;
        let bytes = bounded("maxBytes", max_bytes, limits.page_bytes, limits.page_bytes)?;
        Ok(Room {
            entries,
            bytes: bytes.min(limits.page_bytes - wakeline_protocol::Limits::ENVELOPE_BYTES),
            takes_one: true,
        })
    }
}

impl Follow {
    pub fn scope(&self) -> &Scope {
        &self.watch.coverage().scope
    }

    /// Whether the last step left nothing in line. The bell rings for whatever has committed since.
    pub fn is_at_tail(&self) -> bool {
        self.has_begun && self.line.is_empty()
    }

    /// Takes the next frame from the run whose turn it is. Dropped before it completes, it has moved no cursor.
    pub async fn step(&mut self, room: Room) -> Result<Step> {
        self.take_news().await?;
        let amount =
            if self.filter.is_some() { SCAN } else { Amount { entries: room.entries, bytes: room.bytes.max(1) } };
        while let Some(place) = self.line.front().and_then(|run_id| self.places.get_mut(run_id)) {
            let after = place.cursor.after_seq;
            let cut = |window: Option<&Window>| {
                let window = window?;
                let selection = Selection { window, after, filter: self.filter.as_ref() };
                let frame = selection.frame(room, SCAN.bytes, self.skin, &self.reads.frames);
                Some((frame, window.run.head, window.run.generation, window.time_of(after)))
            };
            let found = self.reads.journal.read(&self.watch.coverage().workspace, &place.cursor, amount, cut).await?;
            place.exists = found.is_some();
            let (frame, head, generation, at_ms) = found.unwrap_or_default();
            let checked = Cursor {
                generation: Some(generation),
                at_ms: at_ms.filter(|_| after != Seq::START),
                ..place.cursor.clone()
            };
            place.cursor = frame.as_ref().map_or(checked, |frame| frame.cursor.clone());
            place.is_in_line = place.cursor.after_seq < head;
            if frame.is_none() && place.is_in_line {
                return Ok(Step::NoRoom);
            }
            let run_id = self.line.pop_front();
            self.line.extend(run_id.filter(|_| place.is_in_line));
            if let Some(frame) = frame {
                return Ok(Step::Frame(frame));
            }
        }
        Ok(Step::AtTail)
    }

    async fn take_news(&mut self) -> Result<()> {
        if !self.has_begun {
            // Boxed, or every idle connection would be as large as this rare step.
            Box::pin(self.begin()).await?;
        }
        self.watch.take_news().try_for_each(|run_id| self.put_in_line(run_id))
    }

    /// Puts in line each run that is behind, or whose cursor has yet to be checked.
    async fn begin(&mut self) -> Result<()> {
        let mut settled = foldhash::HashSet::default();
        match self.scope() {
            Scope::RunId(run_id) => _ = self.place(run_id.clone())?,
            Scope::Prefix(_) => {
                let limit = self.reads.journal.limits.scope_runs + 1;
                let listing = Listing { coverage: self.watch.coverage().clone(), order: Order::Id, after: None, limit };
                for run in self.reads.journal.list(listing).await? {
                    let cursor = &mut self.place(run.key.run_id.clone())?.cursor;
                    let at_ms = Some(run.updated_at_ms);
                    let head =
                        Cursor { run_id: run.key.run_id, after_seq: run.head, generation: Some(run.generation), at_ms };
                    if (Cursor {
                        generation: cursor.claimed_generation(),
                        at_ms: cursor.at_ms.or(at_ms),
                        ..cursor.clone()
                    }) == head
                    {
                        settled.insert(head.run_id.clone());
                        *cursor = head;
                    }
                }
            }
        }
        let mut behind: Vec<RunId> = self.places.keys().filter(|run_id| !settled.contains(*run_id)).cloned().collect();
        behind.sort_unstable();
        // Pages keep no state, yet the turn must rotate. Each page moves the cursors' sum by the places that it served, so
        // the next one begins where that one stopped.
        let served =
            self.places.values().fold(0usize, |sum, place| sum.wrapping_add(place.cursor.after_seq.since(Seq::START)));
        let first = served.checked_rem(behind.len()).unwrap_or(0);
        behind.rotate_left(first);
        self.has_begun = true;
        behind.into_iter().try_for_each(|run_id| self.put_in_line(run_id))
    }

    fn put_in_line(&mut self, run_id: RunId) -> Result<()> {
        if !std::mem::replace(&mut self.place(run_id.clone())?.is_in_line, true) {
            self.line.push_back(run_id);
        }
        Ok(())
    }

    fn place(&mut self, run_id: RunId) -> Result<&mut Place> {
        let most = self.reads.journal.limits.scope_runs;
        if self.places.len() >= most && !self.places.contains_key(&run_id) {
            return Err(too_many_runs(most));
        }
        Ok(self.places.entry(run_id).or_insert_with_key(|run_id| Place::at(Cursor::start(run_id.clone()))))
    }
}

impl Place {
    fn at(cursor: Cursor) -> Self {
        Self { cursor, is_in_line: false, exists: false }
    }
}

/// A number from 1 to `most`, or its default.
pub fn bounded(name: &str, value: Option<usize>, default: usize, most: usize) -> Result<usize> {
    match value.unwrap_or(default) {
        value if (1..=most).contains(&value) => Ok(value),
        _ => Err(Error::invalid(format!("must be from 1 to {most}")).at(name)),
    }
}

/// A prefix is any beginning of a run's id, so it may also be empty, `.` or `..`.
fn check_prefix(prefix: &str) -> Result<()> {
    let id = prefix.strip_prefix("wakeline/branch/").unwrap_or(prefix);
    if matches!(id, "" | "." | "..") { Ok(()) } else { check_id(id).map_err(|error| error.at("prefix")) }
}

fn too_many_runs(most: usize) -> Error {
    Error::invalid(format!("the scope covers more than {most} runs; use a longer prefix")).at("scope")
}
