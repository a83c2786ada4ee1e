//! An application that follows: it applies entries slowly, fails now and then, resumes from `applied`, and rebuilds when
//! it is told to. It must only ever be given the very next entry.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use wakeline_protocol::{
    Code, Cursor, Entry, RunId, RunRefusal, Scope, Seq,
    client::{Document, Following, Recovery},
};

use super::{
    link::{Link, Output},
    world::{self, History, PREFIX, World},
};
use crate::clock::now_ms;

pub struct View {
    scope: Scope,
    runs: RefCell<BTreeMap<RunId, History>>,
}

impl View {
    pub fn new(world: &World) -> Self {
        Self {
            scope: if world.one_in(2) { Scope::Prefix(PREFIX.into()) } else { Scope::RunId(world.any_run()) },
            runs: RefCell::default(),
        }
    }

    pub async fn check(&self, world: &World) {
        for run_id in world.runs.iter().filter(|run_id| self.scope.contains(run_id)) {
            let (history, _) = world.history(run_id).await;
            assert_eq!(
                self.runs.borrow().get(run_id).cloned().unwrap_or_default(),
                history,
                "the view of {run_id} under {:?}",
                self.scope
            );
        }
    }
}

pub async fn watch(world: Rc<World>, view: Rc<View>) {
    let (mut link, mut cursors) = (Link::new(&world), Vec::new());
    world.pause(3000).await;
    loop {
        let (credit, limit) = (Some(world.draw(1..=4)), Some(world.draw(1..=16)));
        let following = Following { cursors: Some(cursors), credit, limit, ..Following::scope(view.scope.clone()) };
        let job = link.client.subscribe(following, true, None).unwrap();
        cursors =
            Consumer { world: &world, view: &view, link: &mut link, job, waiting: VecDeque::new() }.consume().await;
        link.client.cancel(job);
        world.pause(if world.is_stormy.get() { 200 } else { 5000 }).await;
    }
}

struct Consumer<'a> {
    world: &'a World,
    view: &'a View,
    link: &'a mut Link,
    job: u32,
    waiting: VecDeque<Output>,
}

impl Consumer<'_> {
    /// Returns where to resume.
    async fn consume(mut self) -> Vec<Cursor> {
        while self.step().await {}
        self.link.client.progress(self.job).unwrap().applied
    }

    /// Deals with one thing, and says whether the subscription goes on.
    async fn step(&mut self) -> bool {
        match if let Some(output) = self.waiting.pop_front() { output } else { self.link.next().await } {
            Output::Entries { job, message, skip } if job == self.job => {
                for entry in message
                    .field("entries")
                    .and_then(|entries| entries.decode::<Vec<Entry>>())
                    .unwrap()
                    .iter()
                    .skip(skip)
                {
                    self.link.client.advance(now_ms(), job, 1, 0);
                    if self.world.strikes(8) {
                        self.dawdle().await;
                    }
                    if self.world.strikes(100) {
                        return false;
                    }
                    world::extend(self.view.runs.borrow_mut().entry(entry.run_id.clone()).or_default(), entry);
                    self.link.client.advance(now_ms(), job, 0, 1);
                    self.world.count("applied");
                }
            }
            Output::Interrupted { job, refusal } if job == self.job => {
                let Some(cursor) = self.rebuild(refusal).await else { return false };
                self.link.client.recover(job, Recovery::Resume(cursor)).unwrap();
            }
            Output::Forgotten { job, run_id } if job == self.job => {
                self.view.runs.borrow_mut().remove(&run_id);
                self.link.client.advance(now_ms(), job, 1, 1);
                self.world.count("forgotten");
            }
            Output::Finished { job } if job == self.job => {
                self.world.count("finished");
                return false;
            }
            Output::Failed { job, error } if job == self.job => {
                assert_eq!(error.code, Code::Gap, "{error}");
                self.world.count("gap");
                return false;
            }
            _ => {}
        }
        true
    }

    /// Takes its time, while more arrives.
    async fn dawdle(&mut self) {
        let mut done = std::pin::pin!(self.world.pause(60));
        loop {
            tokio::select! {
                biased;
                () = &mut done => return,
                output = self.link.next() => self.waiting.push_back(output),
            }
        }
    }

    /// `None` if it cannot be done now.
    async fn rebuild(&mut self, RunRefusal { run_id, error }: RunRefusal) -> Option<Option<Cursor>> {
        if let Some(rewind) = &error.rewind {
            let is_restore = error.message.contains("restored");
            assert!(if is_restore { self.world.was_restored.get() } else { self.world.was_reshaped.get() }, "{error}");
            self.world.count(if is_restore { "restored" } else { "rewind" });
            self.view.runs.borrow_mut().entry(run_id).or_default().truncate(rewind.after_seq.since(Seq::START));
            return Some(None);
        }
        let resync = error.resync.expect("a refusal is a rewind or a compaction");
        // A restore since the refusal may have taken the snapshot back to where the client would not accept it.
        let suits =
            |cursor: &Cursor| cursor.after_seq >= resync.checkpoint_seq && cursor.generation >= Some(resync.generation);
        let snapshot = self.world.snapshot(&run_id).await.filter(|snapshot| suits(&snapshot.cursor))?;
        self.world.count("resync");
        self.view.runs.borrow_mut().insert(run_id, snapshot.state);
        Some(Some(snapshot.cursor))
    }
}
