//! The real server and the real client state machines, on one thread and a virtual clock, over links that drop, repeat,
//! delay and cut, with failing commits, crashes, compactions, rewinds, deletions and restores.
//!
//! Everything follows from a seed, so a failure can be run again: `cargo xtask simulate --first SEED --seeds 1`.

mod host;
mod link;
mod operator;
mod viewer;
mod worker;
mod world;

use std::{
    cell::Cell,
    panic,
    rc::Rc,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    task::{JoinSet, LocalSet},
    time::{Instant, sleep},
};

use self::world::{Tally, World};

const EPOCH_MS: u64 = 1_800_000_000_000;
/// After this many, no further seed is begun.
const MOST_FAILURES: usize = 5;
const STORM: Duration = Duration::from_secs(4);
/// Longer than setting up a connection, the longest backoff, and a silence.
const CALM: Duration = Duration::from_secs(20);

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

thread_local! {
    static STARTED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The virtual time, on a thread that is simulating.
pub fn now_ms() -> Option<u64> {
    STARTED.get().map(|started| EPOCH_MS + started.elapsed().as_millis() as u64)
}

/// Panics unless every follower ends equal to the journal, and no acknowledged entry is lost or repeated.
fn simulate(seed: u64) -> Tally {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        STARTED.set(Some(Instant::now()));
        let (world, mut actors) = (World::new(seed), JoinSet::new());
        world.host.start(&world).await;
        let views: Vec<_> = (0..3).map(|_| Rc::new(viewer::View::new(&world))).collect();
        views.iter().for_each(|view| _ = actors.spawn_local(viewer::watch(world.clone(), view.clone())));
        (0..2).for_each(|_| _ = actors.spawn_local(worker::work(world.clone())));
        let story = async {
            operator::meddle(&world, Instant::now() + STORM).await;
            world.calm_down().await;
            sleep(CALM).await;
        };
        tokio::select! {
            biased;
            // An actor ends only by failing.
            Some(Err(failure)) = actors.join_next() => panic::resume_unwind(failure.into_panic()),
            () = story => {}
        }
        world.check_journal().await;
        for view in views {
            view.check(&world).await;
        }
        world.tally.take()
    })
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

#[test]
fn every_follower_ends_equal_to_the_journal() {
    let (first, seeds) = (setting("SIMULATION_FIRST", 0), setting("SIMULATION_SEEDS", 100));
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let failures = AtomicUsize::new(0);
    let run = |seed| {
        let outcome = panic::catch_unwind(|| simulate(seed));
        outcome.inspect_err(|_| println!("seed {seed} failed")).map_err(|_| failures.fetch_add(1, Relaxed)).ok()
    };
    let share = |offset| {
        let own = (first + offset as u64..first + seeds).step_by(threads);
        own.take_while(|_| failures.load(Relaxed) < MOST_FAILURES).filter_map(run).fold(Tally::default(), Tally::plus)
    };
    let tally = std::thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|offset| scope.spawn(move || share(offset))).collect();
        shares.into_iter().map(|share| share.join().unwrap()).fold(Tally::default(), Tally::plus)
    });
    assert_eq!(failures.into_inner(), 0);
    println!("{seeds} seeds passed: {:?}", tally.counts);
    if seeds >= 100 {
        let expected = [
            "applied",
            "acknowledged",
            "gap",
            "resync",
            "rewind",
            "restored",
            "forgotten",
            "finished",
            "fence lost",
            "stalled",
        ];
        assert_eq!(
            expected.map(|event| tally.counts.contains_key(event)),
            [true; 10],
            "the simulation has become too tame"
        );
    }
}

#[test]
fn a_follower_recovers_from_a_restore_in_the_midst_of_a_resync() {
    assert!(["resync", "restored"].iter().all(|event| simulate(2435).counts.contains_key(event)));
}

#[test]
fn a_seed_replays_exactly() {
    assert!((0..4).all(|seed| simulate(seed) == simulate(seed)));
}
