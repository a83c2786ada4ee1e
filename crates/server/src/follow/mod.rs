//! Following: one loop behind the WebSocket, Server-Sent Events and pages.
//!
//! A [`Follow`] is a cursor for each run and a line of the runs that may have more. Replay and live are not two modes, so
//! nothing can fall between them: each step reads from the cursor, and a commit only puts its run back in line.

mod around;
mod ascii;
mod filter;
mod frame;
mod listing;
mod page;

use std::{collections::VecDeque, sync::Arc};

use foldhash::{HashMap, HashSet};
use wakeline_protocol::{
    Cursor, Error, Grant, Limits, Result, RunId, RunRefusal, Scope, Seq, Types, check_id, requests::Order,
};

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

/// One step of a filtered follow reads this part of what a page may scan, and no more entries than this.
const SCAN_STEPS: usize = 8;
const SCAN_ENTRIES: usize = 4096;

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
    /// Whether a run has entries that this follow may not serve.
    has_withheld: bool,
    places: HashMap<RunId, Place>,
    /// Each run at most once. One that has had its turn goes to the back.
    line: VecDeque<RunId>,
}

struct Place {
    cursor: Cursor,
    turn: Turn,
    exists: bool,
    /// Whether the cursor is at the run's closing entry.
    is_closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    AtTail,
    InLine,
    /// In line only to see whether it has entries. A page that tells of a deletion has none of the id's next run.
    Withheld,
    /// Refused, or not wanted.
    Never,
}

pub enum Step {
    Frame(Frame),
    /// Under a prefix, one run's cursor no longer stands. If it was deleted, a later run of that id is followed from its
    /// start. Otherwise no more of it comes.
    Refused(RunRefusal),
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
    pub contains: Option<&'a str>,
    pub except: Vec<RunId>,
}

impl<'a> Target<'a> {
    pub fn new(scope: Scope, cursors: Vec<Cursor>, types: Option<&'a Types>) -> Self {
        Self { scope, cursors, types, contains: None, except: Vec::new() }
    }
}

impl Reads {
    pub(crate) fn new(journal: Arc<Journal>) -> Arc<Self> {
        Arc::new(Self { journal, frames: SharedFrames::default() })
    }

    /// Rings `bell`, with a socket skin's id, when there may be more to read.
    pub(crate) fn follow(
        self: &Arc<Self>,
        grant: &Grant,
        target: Target,
        skin: Skin,
        bell: Arc<Bell>,
    ) -> Result<Follow> {
        let limits = &self.journal.limits;
        match &target.scope {
            Scope::Prefix(prefix) => check_prefix(prefix).map_err(|error| error.at("scope"))?,
            Scope::RunId(_) if target.except.is_empty() => {}
            Scope::RunId(_) => return Err(Error::invalid("this is for a prefix").at("except")),
        }
        let coverage = grant.cover(target.scope)?;
        let filter = Filter::new(target.types, target.contains, limits)?;
        if target.cursors.len().max(target.except.len()) > limits.scope_runs {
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
        for run_id in target.except {
            places.entry(run_id.clone()).or_insert(Place::at(Cursor::start(run_id))).turn = Turn::Never;
        }
        let id = if let Skin::Socket { id, .. } = skin { id } else { 0 };
        let watch = self.journal.hub.watch(coverage, bell, id, limits.scope_runs);
        Ok(Follow {
            reads: self.clone(),
            watch,
            filter,
            skin,
            has_begun: false,
            has_withheld: false,
            places,
            line: VecDeque::new(),
        })
    }

    /// A request's `limit` and `maxBytes`, checked and with their defaults.
    pub(crate) fn room(&self, limit: Option<usize>, max_bytes: Option<usize>) -> Result<Room> {
        let limits = &self.journal.limits;
        let entries = bounded("limit", limit, limits.default_page_entries, limits.page_entries)?;
        let bytes = bounded("maxBytes", max_bytes, limits.page_bytes, limits.page_bytes)?;
        Ok(Room { entries, bytes: bytes.min(limits.page_bytes - Limits::ENVELOPE_BYTES), takes_one: true })
    }

    /// How much one step reads.
    fn amount(&self, room: Room, filter: Option<&Filter>) -> Amount {
        match filter {
            Some(_) => Amount { entries: SCAN_ENTRIES, bytes: self.journal.limits.scan_bytes.div_ceil(SCAN_STEPS) },
            None => Amount { entries: room.entries, bytes: room.bytes.max(1) },
        }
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

    /// When following one run: its cursor, once that has reached the closing entry.
    pub fn closing(&self) -> Option<&Cursor> {
        let Scope::RunId(run_id) = self.scope() else { return None };
        self.places.get(run_id).filter(|place| place.is_closed && self.is_at_tail()).map(|place| &place.cursor)
    }

    pub fn is_finished(&self) -> bool {
        self.closing().is_some()
    }

    /// Takes the next frame from the run whose turn it is. Dropped before it completes, it has moved no cursor.
    pub async fn step(&mut self, room: Room) -> Result<Step> {
        self.take_news().await?;
        let (amount, is_prefix) =
            (self.reads.amount(room, self.filter.as_ref()), matches!(self.scope(), Scope::Prefix(_)));
        while let Some(place) = self.line.front().and_then(|run_id| self.places.get_mut(run_id)) {
            let cut = |window: &Window| {
                let (run, after) = (&window.run, place.cursor.after_seq);
                let selection = Selection { window, after, filter: self.filter.as_ref() };
                let frame = selection.frame(room, amount.bytes, self.skin, &self.reads.frames);
                let cursor =
                    frame.as_ref().map_or_else(|| run.cursor(window.stamp(after)), |frame| frame.cursor.clone());
                let turn = if cursor.after_seq < run.head { Turn::InLine } else { Turn::AtTail };
                (
                    frame,
                    Place {
                        cursor,
                        turn,
                        exists: run.state.exists,
                        is_closed: run.state.closed && turn == Turn::AtTail,
                    },
                )
            };
            let (frame, reached) =
                match self.reads.journal.read(&self.watch.coverage().workspace, &place.cursor, amount, cut).await {
                    Err(error) if is_prefix && error.changed_run().is_some() => match self.refuse(error) {
                        Some(refusal) => return Ok(Step::Refused(refusal)),
                        None => continue,
                    },
                    found => found?,
                };
            if frame.is_none() && reached.turn == Turn::InLine && place.turn != Turn::Withheld {
                return Ok(Step::NoRoom);
            }
            self.line.pop_front();
            let run_id = reached.cursor.run_id.clone();
            if place.turn == Turn::Withheld {
                place.turn = Turn::Never;
                self.has_withheld |= frame.is_some() || reached.turn == Turn::InLine;
            } else if is_prefix && !reached.exists && place.cursor.generation.is_none() {
                // A deleted run takes no place in the scope.
                self.places.remove(&run_id);
            } else {
                self.line.extend((reached.turn == Turn::InLine).then_some(run_id));
                *place = reached;
                if let Some(frame) = frame {
                    return Ok(Step::Frame(frame));
                }
            }
        }
        Ok(Step::AtTail)
    }

    /// Deals with a refusal of the run at the front of the line. Each run is refused once.
    fn refuse(&mut self, error: Error) -> Option<RunRefusal> {
        let run_id = self.line.pop_front()?;
        let place = self.places.get_mut(&run_id)?;
        if std::mem::replace(&mut place.turn, Turn::Never) == Turn::Withheld {
            self.has_withheld = true;
            return None;
        }
        if error.is_deletion() {
            let turn = if self.skin == Skin::Page { Turn::Withheld } else { Turn::InLine };
            *place = Place { turn, ..Place::at(Cursor::start(run_id.clone())) };
            self.line.push_back(run_id.clone());
        }
        Some(RunRefusal { run_id, error })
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
        let mut settled = HashSet::default();
        match self.scope() {
            Scope::RunId(run_id) => _ = self.place(run_id.clone())?,
            Scope::Prefix(_) => {
                let limit = self.reads.journal.limits.scope_runs + 1;
                let listing = Listing { coverage: self.watch.coverage().clone(), order: Order::Id, after: None, limit };
                let runs = self.reads.journal.store.list(listing).await?;
                if runs.len() == limit {
                    return Err(too_many_runs(limit - 1));
                }
                for run in runs {
                    let head = run.cursor(run.head_stamp());
                    let Place { cursor, .. } =
                        self.places.entry(run.key.run_id).or_insert_with_key(|id| Place::at(Cursor::start(id.clone())));
                    if (Cursor {
                        generation: cursor.claimed_generation(),
                        at_ms: cursor.at_ms.or(head.at_ms),
                        ..cursor.clone()
                    }) == head
                    {
                        settled.insert(head.run_id.clone());
                        *cursor = head;
                    }
                }
            }
        }
        let waiting =
            self.places.iter().filter(|(run_id, place)| place.turn != Turn::Never && !settled.contains(*run_id));
        let mut behind: Vec<RunId> = waiting.map(|(run_id, _)| run_id.clone()).collect();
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
        let place = self.place(run_id.clone())?;
        if place.turn == Turn::AtTail {
            place.turn = Turn::InLine;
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
        Self { cursor, turn: Turn::AtTail, exists: false, is_closed: false }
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
