//! The machine that the server runs on. Its disk outlives a crash, and nothing else does.

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::pin,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, backup::Backup};
use tokio::task::JoinSet;
use wakeline_protocol::{
    Generation, Grant, Limits, RunId, Seq, WorkspaceId,
    capability::{Access, Key},
    requests::MintBody,
};

use super::world::World;
use crate::{
    Config, Journal, Server,
    access::KeySource,
    clock, journal,
    store::{self, Amount, Span},
};

pub struct Host {
    pub owner: Grant,
    key: Key,
    disk: RefCell<Arc<Mutex<Connection>>>,
    server: RefCell<Option<Arc<Server>>>,
    tasks: RefCell<JoinSet<()>>,
}

impl Host {
    pub fn new() -> Self {
        Self {
            owner: Grant::owner(WorkspaceId::new("simulated").unwrap()),
            key: Key::new("key", &"a secret that only the simulation knows".into()).unwrap(),
            disk: Arc::new(Mutex::new(Connection::open_in_memory().unwrap())).into(),
            server: None.into(),
            tasks: RefCell::default(),
        }
    }

    pub fn server(&self) -> Option<Arc<Server>> {
        self.server.borrow().clone()
    }

    /// Runs a task of the server's, which a crash ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let mut tasks = self.tasks.borrow_mut();
        while let Some(ended) = tasks.try_join_next() {
            ended.expect("the server does not panic");
        }
        tasks.spawn_local(task);
    }

    pub fn mint(&self, ttl_ms: u64) -> String {
        let request = MintBody::new(Access::Write, ttl_ms, None);
        self.key.mint(self.owner.workspace().clone(), &request, clock::now_ms(), [0; 12]).unwrap().capability
    }

    pub async fn start(&self, world: &Rc<World>) {
        // Small limits, so that small runs reach them.
        let (cache_bytes, page_entries) = ([1, 8 << 10, 1 << 20][world.draw(0..=2)], world.draw(16..=64));
        let limits = Limits {
            cache_bytes,
            page_entries,
            default_page_entries: 16,
            heartbeat_ms: 1000,
            silence_ms: 3000,
            ..Limits::default()
        };
        let disk = self.disk.borrow().clone();
        disk.lock().commit_hook(None::<fn() -> bool>).unwrap();
        let (mut writer, reader) = store::open_shared(disk.clone()).unwrap();
        if world.one_in(2) {
            writer.write_index().await.unwrap();
        }
        let fails = Arc::new(AtomicBool::new(false));
        let is_failing = fails.clone();
        disk.lock().commit_hook(Some(move || is_failing.load(Relaxed))).unwrap();

        let (journal, work) = Journal::over((writer, reader), limits.clone());
        let server =
            Server::over(journal, KeySource::of(self.key.clone()), Config { limits, ..Config::default() }).await;
        self.server.replace(Some(server.unwrap()));
        let world = world.clone();
        self.spawn(async move {
            // The writer wakes a little late, as if it were still syncing, so that ops share commits.
            let mut work = pin!(work.run());
            loop {
                fails.store(world.strikes(25), Relaxed);
                let mut has_polled = false;
                poll_fn(|cx| {
                    if std::mem::replace(&mut has_polled, true) { Poll::Ready(()) } else { work.as_mut().poll(cx) }
                })
                .await;
                world.pause(4).await;
            }
        });
    }

    pub async fn crash(&self) {
        let (server, mut tasks) = (self.server.take(), self.tasks.take());
        tasks.abort_all();
        while let Some(ended) = tasks.join_next().await {
            assert!(!ended.is_err_and(|why| why.is_panic()), "the server panicked");
        }
        drop(server);
        // No machine comes back within the millisecond that its last entry bears.
        tokio::time::sleep(Duration::from_millis(2)).await;
    }

    pub fn back_up(&self) -> Connection {
        let mut copy = Connection::open_in_memory().unwrap();
        Backup::new(&self.disk.borrow().lock(), &mut copy).unwrap().step(-1).unwrap();
        copy
    }

    /// The server must be down.
    pub fn restore(&self, backup: Connection) {
        self.disk.replace(Arc::new(Mutex::new(backup)));
    }

    pub async fn generation(&self, run_id: &RunId) -> Generation {
        let (server, key) = (self.server().expect("the server is up"), journal::key(&self.owner, run_id.clone()));
        server.journal.store.window(key, Span::Through(Seq::END), Amount::NOTHING).await.unwrap().run.generation()
    }
}
