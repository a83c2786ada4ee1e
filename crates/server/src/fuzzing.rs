//! For each parser written here, what must hold whatever bytes it is given. `fuzz/` runs these under libFuzzer, and the
//! test below runs them on every sample there, so a finding becomes a test by being saved as a sample.

use std::sync::LazyLock;

use futures_util::FutureExt;
use serde_json::value::RawValue;
use wakeline_protocol::{
    Entry, Limits, Scope, Seq, WorkspaceId,
    capability::{Access, Claims, Key, Keyring, Keyrings},
    client::{Client, Document, Following, Options, Output, Recovery, Response, Source},
    json::{self, Scanner},
    requests::{Info, NewEntries},
};

use crate::{
    api::socket,
    journal::{self, Entries},
    keep,
    store::{self, Chunk, ChunkBody, Database},
};

/// The scanner agrees with `serde_json`, and what an append stores is one line of JSON for each entry.
pub fn json(bytes: &[u8]) {
    if let Ok(text) = str::from_utf8(bytes) {
        let (mut scanner, mut compact) = (Scanner::new(text), Vec::new());
        let value = scanner.value::<true>(usize::MAX).and_then(|value| scanner.finish().map(|()| value));
        assert_eq!(value.is_ok(), serde_json::from_str::<&RawValue>(text).is_ok());
        if let Ok(value) = value {
            value.write_compact(&mut compact);
            assert!(!compact.contains(&b'\n'));
            assert_eq!(
                Scanner::new(str::from_utf8(&compact).unwrap()).value::<true>(usize::MAX).unwrap().digest,
                value.digest
            );
        }
    }
    for is_lines in [false, true] {
        let source = Some(journal::Source { id: "source", seq: 0 });
        if let Ok(entries) = Entries::parse(&NewEntries { text: bytes.into(), is_lines }, source, &Limits::default()) {
            let lines = entries.bodies.iter().flat_map(|(body, _)| body.lines());
            assert_eq!(lines.filter(|line| serde_json::from_slice::<&RawValue>(line).is_ok()).count(), entries.count);
        }
    }
}

/// Nothing verifies unsigned, and claims that are signed come back as they were. The input is also taken as signed bytes.
pub fn capability(bytes: &[u8]) {
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
    static KEYRINGS: LazyLock<Keyrings> = LazyLock::new(|| {
        let keyring = Keyring {
            active: Key::new("key", &"a secret that only the fuzzer knows".into()).unwrap(),
            retired: Vec::new(),
        };
        Keyrings { workspace: keyring.clone(), branch: keyring }
    });
    let unsigned = format!("{}.{}", BASE64.encode(bytes), BASE64.encode([0; 32]));
    assert!([&unsigned, &*String::from_utf8_lossy(bytes)].iter().all(|text| KEYRINGS.verify(text, 0).is_none()));
    if let Some(claims) = Claims::peek(&unsigned)
        && let Ok(minted) = KEYRINGS.workspace.active.sign(&claims)
    {
        let verified = KEYRINGS.verify(&minted.capability, 0).map(|grant| grant.claims().clone());
        assert_eq!(verified, Some(claims).filter(|claims| claims.kid == "key"));
    }
}

/// The input is messages, apart by zero bytes. A follower delivers each run's entries in order, whatever it is sent by
/// socket or as pages, and the server's side reads them without a panic.
pub fn frame(bytes: &[u8]) {
    for has_socket in [true, false] {
        let mut client = Client::<Box<RawValue>>::new(Options {
            capability: Source::Fixed("c".into()),
            has_socket,
            held_polls: 4,
            entropy: [1; 4],
        });
        let job = client.subscribe(Following::scope(Scope::Prefix("r".into())), true, None).unwrap();
        let (ready, mut reached, mut wire) = (ready(), std::collections::BTreeMap::new(), 0);
        for message in [ready.as_bytes()].into_iter().chain(bytes.split(|&byte| byte == 0)).chain([&b"{}"[..]]) {
            _ = socket::only_parse(message);
            while let Some(output) = client.poll_output(1) {
                match output {
                    Output::OpenSocket { id } | Output::Fetch(wakeline_protocol::client::Fetch { id, .. }) => wire = id,
                    Output::Entries { message, skip, .. } => {
                        // The follower checks numbers and runs, and leaves an entry's other fields to the application.
                        let Some(entries) = message.field("entries").and_then(|entries| entries.decode::<Vec<Entry>>())
                        else {
                            return;
                        };
                        for entry in &entries[skip..] {
                            let last = reached.insert(entry.run_id.clone(), entry.seq);
                            assert!(entry.run_id.as_str().starts_with('r') && last.is_none_or(|last| last < entry.seq));
                            client.advance(1, job, 1, 1);
                        }
                    }
                    Output::Forgotten { run_id, .. } => {
                        reached.remove(&run_id);
                        client.advance(1, job, 1, 1);
                    }
                    Output::Interrupted { refusal, .. } => {
                        reached.remove(&refusal.run_id);
                        _ = client.recover(job, Recovery::Resume(None));
                    }
                    _ => {}
                }
            }
            let body = serde_json::from_slice(message).ok();
            if has_socket {
                client.handle_message(1, wire, body, message.len());
            } else {
                client.handle_response(
                    1,
                    wire,
                    Ok(Response { status: 200, retry_after_seconds: None, body, body_bytes: message.len() }),
                );
            }
        }
    }
}

/// A body is refused or can be walked, also if its checksum is right. The input's first byte is the format.
pub fn chunk(bytes: &[u8]) {
    let Some((&format, rest)) = bytes.split_first() else { return };
    for stored in [bytes.to_vec().into(), store::sealed(format, [&[0; 9], rest].concat())] {
        if let Ok(body) = ChunkBody::from_stored(stored) {
            let lines: Vec<Vec<u8>> = body.lines().map(Vec::from).collect();
            let chunk = Chunk {
                generation: Default::default(),
                first: Seq::START.next(),
                last: Seq::START.plus(lines.len()),
                at_ms: 0,
                body,
            };
            if let Some(rest) = chunk.after(Seq::START.next()) {
                assert!(ChunkBody::from_stored(rest.body.as_stored().to_vec().into()).unwrap().lines().eq(&lines[1..]));
            }
        }
    }
}

/// The input is an export without its last line, which is added, so that the checksum is no obstacle.
pub fn export(bytes: &[u8]) {
    let mut checksum = xxhash_rust::xxh3::Xxh3::new();
    bytes.split(|&byte| byte == b'\n').for_each(|line| checksum.update(line.trim_ascii()));
    let export =
        [bytes, format!("\n{{\"end\":{{\"checksum\":\"{:016x}\"}}}}\n", checksum.digest()).as_bytes()].concat();
    let (mut writer, reader) = store::open(&Database::Memory).unwrap();
    if keep::import(&mut writer, &export[..]).now_or_never().unwrap().is_ok() {
        // What was accepted can be read.
        let key = store::RunKey {
            workspace: WorkspaceId::new("default").unwrap(),
            run_id: wakeline_protocol::RunId::new("r").unwrap(),
        };
        let all = store::Amount { entries: usize::MAX, bytes: usize::MAX };
        reader.window(key, store::Span::Through(Seq::END), all).now_or_never().unwrap().unwrap();
    }
}

fn ready() -> String {
    let (workspace, capability_id, limits) = ("w".into(), "c".into(), Limits::default().for_clients());
    let info = Info {
        workspace,
        capability_id,
        access: Access::Read,
        prefix: None,
        run_id: None,
        branch_id: None,
        actor: None,
        expires_at_ms: 9,
        now_ms: 1,
        limits,
    };
    json::text(&wakeline_protocol::socket::ServerMessage::Ready(&info))
}

#[test]
fn every_sample_holds() {
    let targets = [
        ("json", json as fn(&[u8])),
        ("capability", capability),
        ("frame", frame),
        ("chunk", chunk),
        ("export", export),
    ];
    for (name, target) in targets {
        let samples = std::fs::read_dir(format!("{}/../../fuzz/samples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(samples.map(|sample| target(&std::fs::read(sample.unwrap().path()).unwrap())).count() > 0);
    }
}
