//! The store against a model, through every mix of staged and indexed rows, rewinds, compaction, erasing and reopening.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use proptest::{prelude::*, test_runner::RngSeed};
use wakeline_protocol::{RunId, Seq, WorkspaceId};

use super::*;
use crate::{
    journal::{Entries, Slot, Tx},
    keep,
};

#[derive(Clone, Debug)]
enum Action {
    /// So many entries of about so many bytes.
    Append(usize, usize),
    Rewind(prop::sample::Index),
    Compact(prop::sample::Index),
    Delete,
    Sweep,
    Index,
    Reopen,
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let action = prop_oneof![
        6 => (1..12usize, prop_oneof![Just(1), Just(9000)]).prop_map(|(count, bytes)| Action::Append(count, bytes)),
        2 => any::<prop::sample::Index>().prop_map(Action::Rewind),
        1 => any::<prop::sample::Index>().prop_map(Action::Compact),
        3 => prop::sample::select(vec![Action::Delete, Action::Sweep, Action::Sweep, Action::Index, Action::Index, Action::Reopen]),
    ];
    prop::collection::vec(action, 1..40)
}

/// Each entry's time and payload, whether a record was put with it, and how many are compacted away.
#[derive(Default)]
struct Model {
    entries: Vec<(u64, String, bool)>,
    floor: usize,
}

fn key() -> RunKey {
    RunKey { workspace: WorkspaceId::new("w").unwrap(), run_id: RunId::new("run").unwrap() }
}

async fn act(tx: &mut Tx<'_>, slot: Slot, action: &Action, model: &mut Model) {
    let length = model.entries.len();
    let pick = |index: &prop::sample::Index| model.floor + index.index(length - model.floor + 1);
    match action {
        &Action::Append(count, bytes) => {
            let payloads: Vec<_> =
                (0..count).map(|index| format!("\"{}-{index}{}\"", tx.now_ms, "x".repeat(bytes))).collect();
            let texts: Vec<_> =
                payloads.iter().map(|payload| format!(r#"{{"eventType":"t","payload":{payload}}}"#)).collect();
            let texts: Vec<_> = texts.iter().map(|text| serde_json::from_str(text).unwrap()).collect();
            tx.append(slot, &Entries::exported(&texts, None).unwrap());
            tx.put_record(slot, b"latest".into(), tx.now_ms.to_le_bytes().into());
            model.entries.extend(
                payloads.into_iter().enumerate().map(|(index, payload)| (tx.now_ms, payload, index == count - 1)),
            );
        }
        Action::Rewind(index) if length > 0 => {
            model.entries.truncate(pick(index));
            let boundary = tx.stamp(slot, Seq::START.plus(model.entries.len())).await.unwrap();
            tx.fork(slot, boundary).await.unwrap();
        }
        Action::Compact(index) if length > 0 => {
            model.floor = pick(index);
            tx.state(slot).floor = tx.stamp(slot, Seq::START.plus(model.floor)).await.unwrap();
        }
        Action::Delete if length > 0 => {
            tx.delete(slot);
            *model = Model::default();
        }
        Action::Sweep => while !tx.sweep(slot).await.unwrap() {},
        _ => {}
    }
    let expected =
        model.entries.iter().rfind(|(.., has_record)| *has_record).map(|(at_ms, ..)| at_ms.to_le_bytes().to_vec());
    assert_eq!(tx.record(slot, b"latest").await.unwrap().map(|record| record.value), expected);
}

/// Reads from one end to the other, a little at a time.
async fn read_all(reader: &Reader, floor: Seq, is_forward: bool) -> Vec<(u64, String)> {
    let (mut found, mut reached) = (std::collections::BTreeMap::new(), if is_forward { floor } else { Seq::END });
    loop {
        let span = if is_forward { Span::After(reached) } else { Span::Through(reached) };
        let window = reader.window(key(), span, Amount { entries: 7, bytes: usize::MAX }).await.unwrap();
        let Some(last) = window.chunks.back() else { return found.into_values().collect() };
        for chunk in &window.chunks {
            let payload = |line: &[u8]| String::from_utf8(line[27..line.len() - 1].into()).unwrap();
            found.extend(chunk.entries_after(floor).map(|(seq, line)| (seq, (chunk.at_ms, payload(line)))));
        }
        reached = if is_forward { last.last } else { window.before.seq };
    }
}

async fn check(reader: &Reader, model: &Model) {
    let expected: Vec<_> =
        model.entries[model.floor..].iter().map(|(at_ms, payload, _)| (*at_ms, payload.clone())).collect();
    for is_forward in [true, false] {
        assert!(read_all(reader, Seq::START.plus(model.floor), is_forward).await == expected);
    }
}

async fn play(actions: Vec<Action>) {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut model) = (folder.path().join("test.db"), Model::default());
    let database = Database::File(path.clone());
    let (mut writer, mut reader) = open(&database).unwrap();
    for (now_ms, action) in (1..).zip(&actions) {
        match action {
            Action::Index => writer.write_index().await.unwrap(),
            Action::Reopen => {
                drop((writer, reader));
                (writer, reader) = open(&database).unwrap();
            }
            _ => {}
        }
        let (mut tx, slot) = Tx::for_run(writer.begin().await.unwrap(), &key(), now_ms).await.unwrap();
        act(&mut tx, slot, action, &mut model).await;
        tx.commit().await.unwrap();
        check(&reader, &model).await;
    }

    let mut export = Vec::new();
    assert_eq!(keep::export(&path, &mut export, &drop).unwrap().entries, (model.entries.len() - model.floor) as u64);
    let (mut copy, copy_reader) = open(&Database::Memory).unwrap();
    assert!(keep::import(&mut copy, &export[..export.len() - 9]).await.is_err());
    keep::import(&mut copy, &export[..]).await.unwrap();
    check(&copy_reader, &model).await;
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 60, ..ProptestConfig::default() })]

    #[test]
    fn the_store_and_its_export_hold_what_the_model_does(actions in actions()) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(play(actions));
    }
}

#[tokio::test]
async fn an_op_that_refuses_leaves_nothing_and_spares_its_neighbours() {
    let (journal, work) = crate::Journal::over(open(&Database::Memory).unwrap(), Default::default());
    let append = |refuses: bool| {
        journal.change(key(), 0, async move |tx: &mut Tx, slot| {
            let seq = tx
                .append(slot, &Entries::own("control.status", &serde_json::json!({ "status": refuses.to_string() }))?);
            tx.set_timer(slot, Timer::Lease, refuses.then_some(1));
            if refuses { Err(wakeline_protocol::Error::invalid("no")) } else { Ok(seq.get()) }
        })
    };
    // All four are waiting before the writer first runs.
    let outcomes = tokio::select! {
        biased;
        outcomes = futures_util::future::join_all([false, true, false, true].map(append)) => outcomes,
        () = work.run() => unreachable!(),
    };
    assert_eq!(outcomes.into_iter().map(Result::ok).collect::<Vec<_>>(), [Some(0), None, Some(1), None]);
    let run = journal.store.window(key(), Span::Through(Seq::END), Amount::NOTHING).await.unwrap().run;
    assert_eq!((run.head.get(), run.state.status.as_deref()), (1, Some("false")));
    assert_eq!(journal.store.timers(Timer::Lease, 1).await.unwrap(), []);
}

/// How many of SQLite's instructions it takes to erase a deleted run of so many appends, each with a record.
async fn work_of_erasing(appends: usize) -> usize {
    let connection = Arc::new(parking_lot::Mutex::new(rusqlite::Connection::open_in_memory().unwrap()));
    let (mut writer, _) = open_shared(connection.clone()).unwrap();
    let (mut tx, slot) = Tx::for_run(writer.begin().await.unwrap(), &key(), 1).await.unwrap();
    let entry = Entries::own("t", &0).unwrap();
    for number in 0..appends {
        tx.append(slot, &entry);
        tx.put_record(slot, number.to_be_bytes().into(), Vec::new());
    }
    tx.delete(slot);
    tx.commit().await.unwrap();
    writer.write_index().await.unwrap();

    let work = Arc::new(AtomicUsize::new(0));
    let counted = work.clone();
    connection.lock().progress_handler(1, Some(move || counted.fetch_add(1, Relaxed) == usize::MAX)).unwrap();
    let (mut tx, slot) = Tx::for_run(writer.begin().await.unwrap(), &key(), 2).await.unwrap();
    while !tx.sweep(slot).await.unwrap() {}
    work.load(Relaxed)
}

#[tokio::test]
async fn erasing_takes_work_in_proportion_to_the_run() {
    assert!(work_of_erasing(40_000).await < 11 * work_of_erasing(4_000).await);
}
