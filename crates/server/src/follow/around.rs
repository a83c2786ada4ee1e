//! Reading one run from somewhere other than a cursor: its end, backwards from an entry, or its floor. Each costs the same
//! however long the run is.

use std::sync::Arc;

use bytes::Bytes;
use wakeline_protocol::{
    Code, Cursor, Error, Generation, Grant, PageHead, Result, Scope, Seq, capability::Access, requests::ReadRun,
};

use super::{Filter, Reads, Room, Target, bounded, frame::Selection, page};
use crate::{
    journal::{guards, key},
    store::{Amount, RunKey, Span},
};

impl Reads {
    /// The JSON text of a `Page`.
    pub async fn read_run(self: &Arc<Self>, grant: &Grant, request: ReadRun) -> Result<Bytes> {
        grant.check_run(&request.run_id, Access::Read)?;
        let ReadRun { run_id, after_seq, generation, at_ms, limit, wait_ms, types, contains, last, before_seq, from } =
            request;
        let starts = [after_seq.is_some() || at_ms.is_some(), last.is_some(), before_seq.is_some(), from.is_some()];
        if starts.into_iter().filter(|&is_given| is_given).count() > 1 {
            return Err(Error::invalid("give only one of afterSeq, last, beforeSeq and from"));
        }
        let (key, mut room, limits) = (key(grant, run_id.clone()), self.room(limit, None)?, &self.journal.limits);
        if last.is_some() || before_seq.is_some() {
            if wait_ms.is_some_and(|wait_ms| wait_ms > 0) {
                return Err(Error::invalid("a read backwards has nothing to wait for").at("waitMs"));
            }
            room.entries = bounded("last", last, room.entries, limits.page_entries)?.min(limit.unwrap_or(usize::MAX));
            let (through, filter) = (
                before_seq.map_or(Seq::END, |seq| seq.minus(1)),
                Filter::new(types.as_ref(), contains.as_deref(), limits)?,
            );
            return self.read_back(key, generation, through, room, filter).await;
        }
        loop {
            let mut cursor =
                Cursor { run_id: run_id.clone(), after_seq: after_seq.unwrap_or_default(), generation, at_ms };
            if from.is_some() {
                let run = self.journal.store.window(key.clone(), Span::Through(Seq::END), Amount::NOTHING).await?.run;
                guards::check_generation(&run, generation)?;
                cursor = run.cursor(run.state.floor);
            }
            let floor_seq = from.map(|_| cursor.after_seq);
            let target = Target {
                contains: contains.as_deref(),
                ..Target::new(Scope::RunId(run_id.clone()), vec![cursor], types.as_ref())
            };
            match self.page(grant, target, room, wait_ms).await {
                // The floor rose in between.
                Err(error) if from.is_some() && error.code == Code::Compacted => {}
                page => return page.map(|(head, texts)| page::write(&PageHead { floor_seq, ..head }, &texts).into()),
            }
        }
    }

    /// The newest entries through `through` that fit, in their own order.
    async fn read_back(
        &self,
        key: RunKey,
        mut generation: Option<Generation>,
        mut through: Seq,
        mut room: Room,
        filter: Option<Filter>,
    ) -> Result<Bytes> {
        let (mut head, mut texts, mut scan_bytes) = (PageHead::default(), Vec::new(), self.journal.limits.scan_bytes);
        loop {
            let window = self
                .journal
                .store
                .window(key.clone(), Span::Through(through), self.amount(room, filter.as_ref()))
                .await?;
            let (run, floor) = (&window.run, window.run.state.floor.seq);
            guards::check_generation(run, generation)?;
            through = through.clamp(floor, run.head);
            if head.cursors.is_empty() {
                let (done, cursors) = (through == run.head, vec![run.cursor(window.stamp(through))]);
                head = PageHead {
                    cursors,
                    done,
                    exists: Some(run.state.exists),
                    closed: (done && run.state.closed).then_some(true),
                    ..head
                };
                generation = Some(run.generation());
            }
            let selection = Selection { window: &window, after: window.before.seq, filter: filter.as_ref() };
            let (reached, frame) = selection.frame_back(through, room, scan_bytes);
            room = room.less(&frame);
            scan_bytes = scan_bytes.saturating_sub(frame.scanned_bytes);
            texts.extend((frame.entries > 0).then_some(frame.text));
            if reached == floor || reached > window.before.seq || room.entries == 0 || scan_bytes == 0 {
                texts.reverse();
                return Ok(page::write(
                    &PageHead { floor_seq: Some(floor), before_seq: (reached > floor).then(|| reached.next()), ..head },
                    &texts,
                )
                .into());
            }
            through = reached;
        }
    }
}
