//! A page: a short follow, gathered into one answer. Every run in line gets one entry before any gets more.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};
use wakeline_protocol::{
    Cursor, Error, Grant, PROTOCOL_VERSION, PageHead, Result, RunRefusal, Scope, requests::ReadBody,
};

use super::{
    Follow, Reads, Room, Skin, Step, Target, ascii,
    frame::{CLOSE_ENTRIES, open_entries},
};
use crate::journal::Bell;

/// The most that a cursor takes, besides its run's id.
const CURSOR_BYTES: usize = 96;
/// A step counts as having scanned at least this, since it may have cost a query.
const STEP_BYTES: usize = 4096;

impl Reads {
    /// The JSON text of a `Page`. The request's `branchCapability` is for the caller to verify and add to `grant`.
    pub async fn read(self: &Arc<Self>, grant: &Grant, request: ReadBody) -> Result<Bytes> {
        let ReadBody { protocol_version, scope, cursors, limit, max_bytes, wait_ms, types, except, ascii, .. } =
            request;
        check_version(protocol_version)?;
        let target = Target {
            except: except.unwrap_or_default(),
            ..Target::new(scope, cursors.unwrap_or_default(), types.as_ref())
        };
        let room = self.room(limit, max_bytes)?;
        let (head, texts) = self.page(grant, target, room, wait_ms).await?;
        let text = write(&head, &texts);
        Ok(if ascii == Some(true) { ascii::escaped(text, room.bytes) } else { text }.into())
    }

    pub(super) fn deadline(&self, wait_ms: Option<u32>) -> Result<Option<Instant>> {
        match wait_ms.unwrap_or(0) {
            0 => Ok(None),
            wait_ms if wait_ms <= self.journal.limits.wait_ms => {
                Ok(Some(Instant::now() + Duration::from_millis(wait_ms.into())))
            }
            _ => Err(Error::invalid(format!("must be from 0 to {}", self.journal.limits.wait_ms)).at("waitMs")),
        }
    }

    pub(super) async fn page(
        self: &Arc<Self>,
        grant: &Grant,
        target: Target<'_>,
        room: Room,
        wait_ms: Option<u32>,
    ) -> Result<(PageHead, Vec<Bytes>)> {
        let (bell, deadline) = (Arc::new(Bell::default()), self.deadline(wait_ms)?);
        let mut follow = self.follow(grant, target, Skin::Page, bell.clone())?;
        let mut page =
            Gathered { room, scan_bytes: self.journal.limits.scan_bytes, texts: Vec::new(), refused: Vec::new() };
        loop {
            page.fill(&mut follow).await?;
            let is_empty =
                page.texts.is_empty() && page.refused.is_empty() && follow.is_at_tail() && !follow.is_finished();
            if !is_empty || !wait(&bell, deadline).await {
                return Ok((head(&follow, page.refused), page.texts));
            }
        }
    }
}

pub fn check_version(protocol_version: u32) -> Result<()> {
    if protocol_version == PROTOCOL_VERSION {
        return Ok(());
    }
    Err(Error::violation(format!("this server speaks version {PROTOCOL_VERSION}")).at("protocolVersion"))
}

/// Whether the bell rang before the deadline.
pub(super) async fn wait(bell: &Bell, deadline: Option<Instant>) -> bool {
    let Some(deadline) = deadline.filter(|&deadline| Instant::now() < deadline) else { return false };
    timeout_at(deadline, bell.rung()).await.is_ok()
}

/// Each text is of entries in the page's skin, and none is empty.
pub(super) fn write(head: &PageHead, texts: &[Bytes]) -> Vec<u8> {
    let mut out = Vec::with_capacity(texts.iter().map(Bytes::len).sum::<usize>() + 256);
    open_entries(head, &mut out);
    for (index, text) in texts.iter().enumerate() {
        // The first entry needs no comma.
        out.extend_from_slice(&text[usize::from(index == 0)..]);
    }
    out.extend_from_slice(CLOSE_ENTRIES);
    out
}

fn head(follow: &Follow, refused: Vec<RunRefusal>) -> PageHead {
    // A run whose turn has not come, and that the reader knew nothing of, has no generation to report yet.
    let cursors = follow
        .places
        .values()
        .map(|place| Cursor { generation: place.cursor.claimed_generation(), ..place.cursor.clone() });
    let mut cursors: Vec<Cursor> = cursors.filter(|cursor| cursor.generation.is_some()).collect();
    cursors.sort_unstable_by(|a, b| a.run_id.cmp(&b.run_id));
    PageHead {
        cursors,
        done: follow.is_at_tail() && !follow.has_withheld,
        exists: matches!(follow.scope(), Scope::RunId(_)).then(|| follow.places.values().any(|place| place.exists)),
        closed: follow.is_finished().then_some(true),
        refused: Some(refused).filter(|refused| !refused.is_empty()),
        ..PageHead::default()
    }
}

struct Gathered {
    /// What is left of the page.
    room: Room,
    scan_bytes: usize,
    texts: Vec<Bytes>,
    refused: Vec<RunRefusal>,
}

impl Gathered {
    /// Goes round the line until it is empty or the page is full.
    async fn fill(&mut self, follow: &mut Follow) -> Result<()> {
        follow.take_news().await?;
        let cursor_bytes: usize = follow.places.keys().map(|run_id| CURSOR_BYTES + 2 * run_id.as_str().len()).sum();
        let mut is_first_round = true;
        while !follow.is_at_tail() {
            let runs = follow.line.len();
            let share = if is_first_round && runs > 1 { 1 } else { (self.room.entries / runs).max(1) };
            let share_bytes = self.room.bytes / runs;
            is_first_round = false;
            for _ in 0..runs {
                let left_bytes = self.room.bytes.saturating_sub(cursor_bytes);
                let bytes = if share == 1 { left_bytes } else { share_bytes.min(left_bytes) };
                match follow.step(Room { entries: share.min(self.room.entries), bytes, ..self.room }).await? {
                    Step::Frame(frame) => {
                        let least_bytes = if frame.entries == 0 { STEP_BYTES } else { 0 };
                        self.scan_bytes = self.scan_bytes.saturating_sub(frame.scanned_bytes.max(least_bytes));
                        self.room = self.room.less(&frame);
                        self.texts.extend((frame.entries > 0).then_some(frame.text));
                    }
                    Step::Refused(refusal) => {
                        self.refused.push(refusal);
                    }
                    Step::NoRoom | Step::AtTail => return Ok(()),
                }
                if self.room.entries == 0 || self.scan_bytes == 0 {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
