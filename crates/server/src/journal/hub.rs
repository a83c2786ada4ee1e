//! Where commits meet followers. A follower is told only *that* a run changed, and then reads from its own cursor, so
//! nobody owns a queue and a stalled follower holds nothing here.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    task::{Context, Poll, Waker},
};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use wakeline_protocol::{Coverage, RunId, Scope, WorkspaceId, requests::RunChanges};

use super::{changes::Changes, tails::Tails};
use crate::store::{RunKey, RunWrite, Timer, Window};

pub struct Hub {
    watchers: Mutex<Watchers>,
    tails: Mutex<Tails>,
    changes: Mutex<Changes>,
    timers: watch::Sender<Earliest>,
}

/// For each of [`Timer::ALL`], the earliest time that a commit has set.
type Earliest = [u64; Timer::ALL.len()];
const NO_TIMERS: Earliest = [u64::MAX; Timer::ALL.len()];

#[derive(Default)]
struct Watchers {
    last_number: u64,
    by_run: HashMap<RunKey, Group>,
    /// By the prefix's length, so that finding a run's watchers takes one look-up for each length in use.
    by_prefix: HashMap<WorkspaceId, BTreeMap<usize, HashMap<String, Group>>>,
}

/// Watchers by their number, and so in the order that they came.
type Group = BTreeMap<u64, Arc<Watcher>>;

struct Watcher {
    number: u64,
    coverage: Coverage,
    bell: Arc<Bell>,
    id: u32,
    most_runs: usize,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    has_any: bool,
    /// Under a prefix, which runs. It stops growing one past `most_runs`.
    runs: BTreeSet<RunId>,
}

/// Hears of every commit to the covered runs, until it is dropped.
pub struct Watch {
    hub: Arc<Hub>,
    watcher: Arc<Watcher>,
}

impl Hub {
    pub fn new(cache_bytes: usize) -> Self {
        Self {
            watchers: Mutex::default(),
            tails: Mutex::new(Tails::new(cache_bytes)),
            changes: Mutex::default(),
            timers: watch::Sender::new(NO_TIMERS),
        }
    }

    /// Rings `bell` with `id` whenever there is news. Register before reading, or an entry committed in between is missed.
    pub fn watch(self: &Arc<Self>, coverage: Coverage, bell: Arc<Bell>, id: u32, most_runs: usize) -> Watch {
        let mut watchers = self.watchers.lock();
        watchers.last_number += 1;
        let watcher =
            Arc::new(Watcher { number: watchers.last_number, coverage, bell, id, most_runs, news: Mutex::default() });
        let Coverage { workspace, scope, .. } = &watcher.coverage;
        let group = match scope {
            Scope::RunId(run_id) => {
                watchers.by_run.entry(RunKey { workspace: workspace.clone(), run_id: run_id.clone() }).or_default()
            }
            Scope::Prefix(prefix) => {
                let lengths = watchers.by_prefix.entry(workspace.clone()).or_default();
                lengths.entry(prefix.len()).or_default().entry(prefix.clone()).or_default()
            }
        };
        group.insert(watcher.number, watcher.clone());
        Watch { hub: self.clone(), watcher }
    }

    /// The run's newest chunks, if they are in memory.
    pub fn tail(&self, key: &RunKey) -> Option<Arc<RwLock<Window>>> {
        self.tails.lock().get(key)
    }

    /// The covered runs that changed since the answer whose `next` is `after`.
    pub fn changes(&self, coverage: &Coverage, after: Option<&str>, limit: usize) -> RunChanges {
        self.changes.lock().since(coverage, after, limit)
    }

    /// Starts afresh the record of the earliest timers that commits have set.
    pub fn forget_timers(&self) -> watch::Receiver<Earliest> {
        self.timers.send_replace(NO_TIMERS);
        self.timers.subscribe()
    }

    /// Announces a commit, and adds to `sleepers` those that must be woken to hear of it. Commits must come in order.
    pub(super) fn publish(&self, writes: Vec<RunWrite>, sleepers: &mut VecDeque<Waker>) {
        self.changes.lock().record(writes.iter().filter(|write| write.is_news()).map(|write| &write.after));
        let (watchers, mut watching) = (self.watchers.lock(), Vec::new());
        for write in writes {
            for (kind, at_ms) in write.timers.iter().filter_map(|&(kind, at_ms)| Some((kind as usize - 1, at_ms?))) {
                self.timers.send_if_modified(|earliest| {
                    let is_earlier = at_ms < earliest[kind];
                    earliest[kind] = earliest[kind].min(at_ms);
                    is_earlier
                });
            }
            watching.extend(watchers.of(&write.after.key));
            let run_id = (write.is_news() && !watching.is_empty()).then(|| write.after.key.run_id.clone());
            self.tails.lock().publish(write, !watching.is_empty());
            sleepers.extend(watching.drain(..).filter_map(|watcher| watcher.tell(run_id.as_ref()?)));
        }
    }
}

impl Watchers {
    fn of<'a>(&'a self, key: &RunKey) -> impl Iterator<Item = &'a Watcher> {
        let lengths = self.by_prefix.get(&key.workspace).into_iter().flatten();
        let by_prefix = lengths.filter_map(|(&length, groups)| groups.get(key.run_id.as_str().get(..length)?));
        let by_prefix = by_prefix.flat_map(Group::values).filter(|watcher| watcher.coverage.contains(&key.run_id));
        self.by_run.get(key).into_iter().flat_map(Group::values).chain(by_prefix).map(Arc::as_ref)
    }

    /// Removes a watcher, and every level of the maps that it leaves empty.
    fn remove(&mut self, watcher: &Watcher) -> Option<()> {
        let Coverage { workspace, scope, .. } = &watcher.coverage;
        let leaves_empty = |group: &mut Group| group.remove(&watcher.number).filter(|_| group.is_empty());
        match scope {
            Scope::RunId(run_id) => {
                let key = RunKey { workspace: workspace.clone(), run_id: run_id.clone() };
                leaves_empty(self.by_run.get_mut(&key)?)?;
                self.by_run.remove(&key);
            }
            Scope::Prefix(prefix) => {
                let lengths = self.by_prefix.get_mut(workspace)?;
                let groups = lengths.get_mut(&prefix.len())?;
                leaves_empty(groups.get_mut(prefix)?)?;
                groups.remove(prefix).filter(|_| groups.is_empty())?;
                lengths.remove(&prefix.len()).filter(|_| lengths.is_empty())?;
                self.by_prefix.remove(workspace);
            }
        }
        Some(())
    }
}

impl Watcher {
    fn tell(&self, run_id: &RunId) -> Option<Waker> {
        let mut news = self.news.lock();
        if matches!(self.coverage.scope, Scope::Prefix(_)) && news.runs.len() <= self.most_runs {
            news.runs.insert(run_id.clone());
        }
        if std::mem::replace(&mut news.has_any, true) { None } else { self.bell.ring(self.id) }
    }
}

impl Watch {
    pub fn coverage(&self) -> &Coverage {
        &self.watcher.coverage
    }

    /// The runs that changed since this was last called. The bell rings again only after it has been.
    pub fn take_news(&self) -> impl Iterator<Item = RunId> + use<> {
        let News { has_any, runs } = std::mem::take(&mut *self.watcher.news.lock());
        let only = match &self.coverage().scope {
            Scope::RunId(run_id) if has_any => Some(run_id.clone()),
            _ => None,
        };
        only.into_iter().chain(runs)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.hub.watchers.lock().remove(&self.watcher);
    }
}

/// Wakes one task, and tells it which of its watches have news.
#[derive(Default)]
pub struct Bell(Mutex<(Vec<u32>, Option<Waker>)>);

impl Bell {
    /// Passes on the rings so far, if there are any. Either way the next one wakes the task.
    pub fn poll_rung(&self, cx: &Context, mut each: impl FnMut(u32)) -> Poll<()> {
        let (rung, waker) = &mut *self.0.lock();
        waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        if rung.is_empty() {
            return Poll::Pending;
        }
        rung.drain(..).for_each(&mut each);
        Poll::Ready(())
    }

    pub async fn rung(&self) {
        std::future::poll_fn(|cx| self.poll_rung(cx, drop)).await;
    }

    /// Returns the task to wake, if it is asleep.
    fn ring(&self, id: u32) -> Option<Waker> {
        let (rung, waker) = &mut *self.0.lock();
        // A listener that is busy reading takes its news without listening, and must not collect rings meanwhile.
        if rung.last() != Some(&id) {
            rung.push(id);
        }
        waker.take()
    }
}

#[cfg(test)]
mod tests {
    use wakeline_protocol::Grant;

    use super::*;

    #[test]
    fn dropped_watches_leave_nothing_behind() {
        let hub = Arc::new(Hub::new(1 << 20));
        let owner = Grant::owner(WorkspaceId::new("w").unwrap());
        let scopes = ["", "a", "b", "ab"].map(|prefix| Scope::Prefix(prefix.into()));
        let scopes = scopes.into_iter().chain([Scope::RunId(RunId::new("ab").unwrap())]).cycle().take(10);
        let watches: Vec<_> =
            scopes.map(|scope| hub.watch(owner.cover(scope).unwrap(), Arc::default(), 0, 1)).collect();
        let key = RunKey { workspace: owner.workspace().clone(), run_id: RunId::new("ab").unwrap() };
        assert_eq!(hub.watchers.lock().of(&key).count(), 8);

        drop(watches);
        let watchers = hub.watchers.lock();
        assert!(watchers.by_run.is_empty() && watchers.by_prefix.is_empty());
    }
}
