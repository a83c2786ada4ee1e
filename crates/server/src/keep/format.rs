//! An export: JSON Lines, with a format version first and a checksum last, so that one that is cut off or altered is known.

use std::{
    borrow::Cow,
    io::{BufRead, Read, Write},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use wakeline_protocol::{Generation, MAX_SAFE_INTEGER, RunId, Seq, WorkspaceId, json::Scanner};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    decode,
    journal::{Entries, Source},
    store::{Chunk, Item, Record, Run, RunKey, Snapshot, SnapshotMark, Stamp, State, Timer},
};

const FORMAT: u32 = 1;
/// A first line is short. This keeps a file of another kind from being read whole.
const FIRST_LINE_BYTES: u64 = 1024;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    wakeline_export: u32,
}

/// Every line but a run's belongs to the run before it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Line<'a> {
    Run {
        workspace: String,
        run_id: RunId,
        head_seq: Seq,
        created_at_ms: u64,
        updated_at_ms: u64,
        state: Arc<State>,
    },
    /// Consecutive entries of one append.
    Entries {
        generation: Generation,
        first_seq: Seq,
        emitted_at_ms: u64,
        /// Present if a rewind has set aside those after this one.
        #[serde(skip_serializing_if = "Option::is_none")]
        set_aside_after_seq: Option<Seq>,
        #[serde(borrow, skip_serializing_if = "Option::is_none")]
        source: Option<Identity<'a>>,
        #[serde(borrow)]
        entries: Vec<&'a RawValue>,
    },
    /// Its key and value are in base64.
    Record {
        key: String,
        generation: Generation,
        seq: Seq,
        value: String,
    },
    Snapshot {
        name: String,
        generation: Generation,
        through: Stamp,
        state: &'a RawValue,
    },
    Timer {
        kind: Timer,
        at_ms: u64,
    },
    /// XXH3-64 of the lines before it, without their line ends.
    End {
        checksum: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity<'a> {
    #[serde(borrow)]
    source_id: Cow<'a, str>,
    source_seq: u64,
}

pub struct Writer<W> {
    out: W,
    checksum: Xxh3,
    run: Option<Run>,
}

impl<W: Write> Writer<W> {
    pub fn begin(out: W) -> Result<Self> {
        let mut writer = Self { out, checksum: Xxh3::new(), run: None };
        writer.line(&Header { wakeline_export: FORMAT }).map(|()| writer)
    }

    pub fn write(&mut self, item: &Item) -> Result<()> {
        let source;
        let line = match item {
            Item::Run(run) => {
                let Run { key, head: head_seq, created_at_ms, updated_at_ms, state, .. } =
                    self.run.insert(run.clone()).clone();
                Line::Run {
                    workspace: key.workspace.as_str().into(),
                    run_id: key.run_id,
                    head_seq,
                    created_at_ms,
                    updated_at_ms,
                    state,
                }
            }
            Item::Chunk(chunk) => {
                source = chunk.body.shared_fields().strip_prefix(b",").map(|fields| [b"{", fields, b"}"].concat());
                let boundary = self.run.as_ref().and_then(|run| run.boundary(chunk.generation));
                Line::Entries {
                    generation: chunk.generation,
                    first_seq: chunk.first,
                    emitted_at_ms: chunk.at_ms,
                    set_aside_after_seq: boundary.map(|boundary| boundary.seq).filter(|&seq| seq < chunk.last),
                    source: source.as_deref().map(serde_json::from_slice).transpose()?,
                    entries: chunk.body.lines().map(serde_json::from_slice).collect::<Result<_, _>>()?,
                }
            }
            Item::Record(key, Record { generation, seq, value }) => Line::Record {
                key: BASE64.encode(key),
                generation: *generation,
                seq: *seq,
                value: BASE64.encode(value),
            },
            Item::Snapshot(name, Snapshot { mark, state }) => Line::Snapshot {
                name: name.clone(),
                generation: mark.generation,
                through: mark.through,
                state: serde_json::from_slice(state)?,
            },
            &Item::Timer(kind, at_ms) => Line::Timer { kind, at_ms },
        };
        self.line(&line)
    }

    pub fn finish(mut self) -> Result<()> {
        self.line(&Line::End { checksum: format!("{:016x}", self.checksum.digest()) })?;
        Ok(self.out.flush()?)
    }

    fn line(&mut self, line: &impl Serialize) -> Result<()> {
        let mut text = serde_json::to_vec(line)?;
        self.checksum.update(&text);
        text.push(b'\n');
        Ok(self.out.write_all(&text)?)
    }
}

pub struct Reader<R> {
    source: R,
    checksum: Xxh3,
    text: Vec<u8>,
    pub line_number: u64,
}

impl<R: BufRead> Reader<R> {
    pub fn begin(source: R) -> Result<Self> {
        let mut reader = Self { source, checksum: Xxh3::new(), text: Vec::new(), line_number: 0 };
        reader.advance(FIRST_LINE_BYTES)?;
        let Header { wakeline_export: format } =
            serde_json::from_slice(&reader.text).ok().context("this is not a Wakeline export")?;
        ensure!(format == FORMAT, "the export is in format {format}; this Wakeline reads format {FORMAT}");
        reader.checksum.update(reader.text.trim_ascii());
        Ok(reader)
    }

    /// The items of the next line; `None` once the end has shown that all before it was sound.
    pub fn next(&mut self) -> Result<Option<Vec<Item>>> {
        ensure!(self.advance(u64::MAX)?, "the export is cut off: it has no end line");
        let text = self.text.trim_ascii();
        let line = decode::text(text).and_then(decode::json).with_context(|| {
            if self.text.ends_with(b"\n") { "the export is damaged" } else { "the export is cut off" }
        })?;
        if let Line::End { checksum } = line {
            ensure!(
                checksum == format!("{:016x}", self.checksum.digest()),
                "the export was altered: its checksum does not match"
            );
            ensure!(!self.advance(FIRST_LINE_BYTES)?, "there is more after the export's end");
            return Ok(None);
        }
        self.checksum.update(text);
        line.into_items().map(Some)
    }

    /// Reads the next line that is not blank, if there is one.
    fn advance(&mut self, most_bytes: u64) -> Result<bool> {
        loop {
            self.text.clear();
            if self.source.by_ref().take(most_bytes).read_until(b'\n', &mut self.text)? == 0 {
                return Ok(false);
            }
            self.line_number += 1;
            if !self.text.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }
}

impl Line<'_> {
    fn into_items(self) -> Result<Vec<Item>> {
        let time = |ms: u64| Some(ms).filter(|&ms| ms <= MAX_SAFE_INTEGER).context("a time is out of range");
        Ok(vec![match self {
            Self::Run { workspace, run_id, head_seq: head, created_at_ms, updated_at_ms, state } => {
                let key = RunKey { workspace: WorkspaceId::stored(&workspace)?, run_id };
                Item::Run(Run {
                    key,
                    number: None,
                    head,
                    created_at_ms: time(created_at_ms)?,
                    updated_at_ms: time(updated_at_ms)?,
                    state,
                })
            }
            Self::Entries { generation, first_seq, emitted_at_ms, source, entries, .. } => {
                ensure!(first_seq > Seq::START, "entries are numbered from 0");
                let source = source.as_ref().map(|source| Source { id: &source.source_id, seq: source.source_seq });
                let (at_ms, mut last) = (time(emitted_at_ms)?, first_seq.minus(1));
                let chunk = |(body, count)| {
                    let first = last.next();
                    last = last.plus(count);
                    Item::Chunk(Chunk { generation, first, last, at_ms, body })
                };
                return Ok(Entries::exported(&entries, source)?.bodies.into_iter().map(chunk).collect());
            }
            Self::Record { key, generation, seq, value } => {
                let bytes = |text| BASE64.decode(text).ok().context("a record is not in base64");
                Item::Record(bytes(key)?, Record { generation, seq, value: bytes(value)? })
            }
            Self::Snapshot { name, generation, through, state: text } => {
                let mut state = Vec::new();
                Scanner::new(text.get()).value::<false>(usize::MAX)?.write_compact(&mut state);
                Item::Snapshot(
                    name,
                    Snapshot {
                        mark: SnapshotMark { generation, through, bytes: state.len() },
                        state: Bytes::from(state),
                    },
                )
            }
            Self::Timer { kind, at_ms } => Item::Timer(kind, time(at_ms)?),
            Self::End { .. } => bail!("the export ends twice"),
        }])
    }
}
