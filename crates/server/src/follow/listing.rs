//! Listing runs, and the hints that keep a listing live without reading any entry.

use std::sync::Arc;

use wakeline_protocol::{
    Coverage, Grant, Result, RunId,
    requests::{ListRuns, RunChanges, RunList, WatchRuns},
};

use super::{Reads, check_prefix, page::wait};
use crate::{
    journal::Bell,
    store::{Listing, Run},
};

impl Reads {
    pub async fn list_runs(&self, grant: &Grant, request: ListRuns) -> Result<RunList> {
        let coverage = cover(grant, request.prefix)?;
        let limit = self.room(request.limit, None)?.entries;
        let after = request.after.as_deref().map(RunId::new).transpose().map_err(|error| error.at("after"))?;
        // Where another's run stands among the newest would show that it exists.
        if after.as_ref().is_some_and(|after| !coverage.contains(after)) {
            return Err(wakeline_protocol::Error::invalid("this is not from a listing of the same prefix").at("after"));
        }
        let listing = Listing { coverage, order: request.order.unwrap_or_default(), after, limit: limit + 1 };
        let runs = self.journal.store.list(listing).await?;
        let next = (runs.len() > limit).then(|| runs[limit - 1].key.run_id.to_string());
        Ok(RunList { runs: runs.iter().take(limit).map(Run::info).collect(), next })
    }

    pub async fn run_changes(&self, grant: &Grant, request: WatchRuns) -> Result<RunChanges> {
        let (coverage, deadline) = (cover(grant, request.prefix)?, self.deadline(request.wait_ms)?);
        let (hub, bell) = (&self.journal.hub, Arc::new(Bell::default()));
        let watch = hub.watch(coverage, bell.clone(), 0, 0);
        let changes = || hub.changes(watch.coverage(), request.after.as_deref(), self.journal.limits.page_entries);
        let at_once = changes();
        if at_once.relist || !at_once.runs.is_empty() {
            return Ok(at_once);
        }
        wait(&bell, deadline).await;
        Ok(changes())
    }
}

fn cover(grant: &Grant, prefix: Option<String>) -> Result<Coverage> {
    prefix.as_deref().map_or(Ok(()), check_prefix)?;
    grant.cover_listing(prefix)
}
