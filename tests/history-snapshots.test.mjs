// Snapshots and checkpoints, and the compaction that they allow.

import assert from "node:assert/strict"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"
import { assertCursorRefused, control, newRun, numbered, position } from "./support/history.mjs"
import { KIB, MIB, assertRefused, limits, log, range, seqs } from "./support/http.mjs"
import { runPath, startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"

const server = await startServer({ after })

test("a snapshot comes back as it was put, with the cursor of its entry, and writes no entry", async () => {
  const run = await newRun(server, 5)
  const state = String.raw`{"big":9007199254740993,"exact":1.10,"lone":"\ud83d"}`
  await server.ok("PUT", runPath(run.id, "snapshots/view"), { body: `{"projectionVersion":1,"seq":2,"state":${state}}` })
  const { json, text } = await run.try.snapshot()
  const cursor = { runId: run.id, afterSeq: 2, generation: 0, atMs: (await run.entries())[2].emittedAtMs }
  assert.deepEqual(json, { projection: "view", projectionVersion: 1, lineageId: run.id, seq: 2, cursor, state: JSON.parse(state) })
  assert.ok(text.includes(state))
  assert.deepEqual(seqs((await run.read(position(cursor))).entries), [3, 4])
})

test("each projection, version and lineage has its own snapshot, and retiring one leaves the others", async () => {
  const run = await newRun(server, 9)
  const names = [{}, { projection: "checkpoint" }, { projectionVersion: 2 }, { projection: "a", lineageId: "b/c" }]
  names.push({ projection: "a/b", lineageId: "c" }, { lineageId: "other" })
  for (const [seq, name] of names.entries()) {
    assertRefused(await run.try.snapshot(name), "not_found")
    await run.putSnapshot(seq, name)
  }
  assertRefused(await run.try.checkpoint(), "not_found")
  assert.equal((await run.snapshot({ lineageId: run.id })).state, 0)
  for (const [seq, name] of names.entries()) {
    assert.equal((await run.snapshot(name)).state, seq)
    assert.deepEqual([(await run.deleteSnapshot(name)).deleted, (await run.deleteSnapshot(name)).deleted], [true, false])
    assertRefused(await run.try.snapshot(name), "not_found")
  }
})

for (const [put, get] of [["putSnapshot", "snapshot"], ["putCheckpoint", "checkpoint"]]) {
  test(`the newest ${get} stays in whatever order they arrive, and none may be past the head`, async () => {
    const run = await newRun(server, 10)
    await Promise.all([3, 8, 1, 5].map((seq) => run[put](seq)))
    assert.deepEqual(await run[put](7), { stored: false, seq: 8, generation: 0 })
    assertRefused(await run.try[put](10), "invalid_request", "seq")
    assertRefused(await run.try[put](9, { state: undefined }), "invalid_request")
    const { seq, state, cursor } = await run[get]()
    assert.deepEqual([seq, state, cursor], [8, 8, await run.cursorAt(8)])
    await run[put](9, { state: null })
    assert.equal((await run[get]()).state, null)
    assertRefused(await (await newRun(server)).try[put](0), "not_found")
  })
}

test("atLeastSeq refuses an older snapshot, and a checkpoint is not to be had as one", async () => {
  const run = await newRun(server, 5)
  await run.putCheckpoint(4)
  await run.putSnapshot(2)
  for (const atLeastSeq of [-1, 1, 2]) assert.equal((await run.snapshot({ atLeastSeq })).seq, 2)
  assertRefused(await run.try.snapshot({ atLeastSeq: 3 }), "not_found")
  assertRefused(await run.try.snapshot({ projection: "checkpoint" }), "not_found")
  for (const projection of ["branch", "queue"]) {
    assertRefused(await run.try.putSnapshot(0, { projection }), "invalid_request", "projection")
  }
})

test("a state larger than any append is put over HTTP, and one larger than any page over the WebSocket", async (t) => {
  const [run, socket, state] = [await newRun(server, 1), await connectSocket(t, server), "s".repeat(17 * MIB)]
  const params = { runId: run.id, projection: "view" }
  await run.putCheckpoint(0, { state })
  await socket.call("putSnapshot", params, { projectionVersion: 1, seq: 0, state: state.slice(0, 3 * MIB) })
  assert.equal((await run.snapshot()).state.length, 3 * MIB)
  assert.ok((await socket.call("checkpoint", { runId: run.id })).result.state === state)
  assert.equal((await server.ok("GET", "/v1/info")).limits.snapshotBytes, 64 * MIB)
})

test("the size limit is exact, and a snapshot that a lowered limit cannot serve allows no compaction", async (t) => {
  const own = await startServer(t, { config: limits({ snapshot_bytes: 8 * KIB, run_snapshots: 2 }) })
  const run = await newRun(own, 3)
  for (const put of ["putSnapshot", "putCheckpoint"]) {
    for (const bytes of [8 * KIB - 1, 20 * KIB]) assertRefused(await run.try[put](2, { state: "s".repeat(bytes) }), "frame_too_large")
    await run[put](2, { state: "s".repeat(8 * KIB - 2) })
  }
  assertRefused(await run.try.putSnapshot(2, { projection: "third" }), "invalid_request")
  await own.kill()
  writeFileSync(join(own.folder, "wakeline.toml"), limits({ snapshot_bytes: KIB }))
  await own.start()
  assertRefused(await run.try.snapshot(), "frame_too_large")
  assertRefused(await run.try.compact(1), "invalid_request")
  await run.deleteCheckpoint()
  assert.equal((await run.snapshotAndCompact(2)).floorSeq, 2)
})

test("compaction needs a snapshot or checkpoint, and every one of them must cover what goes", async () => {
  const run = await newRun(server, 10)
  const assertUncovered = async (seq) => assertRefused(await run.try.compact(seq), "invalid_request", "throughSeq")
  await assertUncovered(0)
  await run.putCheckpoint(2)
  await assertUncovered(3)
  assert.equal((await run.entries()).length, 10)
  assert.deepEqual(await run.compact(2), { floorSeq: 2, generation: 0 })
  await run.putSnapshot(9)
  await assertUncovered(3)
  await run.putSnapshot(4, { projectionVersion: 2 })
  await run.deleteCheckpoint()
  await assertUncovered(5)
  await run.deleteSnapshot({ projectionVersion: 2 })
  await assertUncovered(10)
  for (const seq of [9, 9, 1]) assert.equal((await run.compact(seq)).floorSeq, 9)
  assertRefused(await run.try.putSnapshot(5, { projection: "late" }), "compacted")
  assert.equal((await run.append(log(10))).firstSeq, 10)
})

test("a cursor below the floor is told to resync on every path, and one at the floor goes on", async (t) => {
  const run = await newRun(server, 10)
  const [below, atFloor] = [await run.cursorAt(3), await run.cursorAt(4)]
  await run.putSnapshot(7)
  await run.compact(4)
  for (const cursor of [{}, { afterSeq: 0 }, below]) {
    const { resync } = await assertCursorRefused(t, run, cursor, "compacted")
    assert.deepEqual(resync, { runId: run.id, checkpointSeq: 4, generation: 0 })
  }
  assert.deepEqual(seqs((await run.read(position(atFloor))).entries), range(5, 5))
  assertRefused(await run.try.read({ ...position(atFloor), atMs: atFloor.atMs + 1 }), "lineage_changed")
  assertRefused(await run.try.read({ types: "none" }), "compacted")
})

test("compaction leaves a follower at the tail alone, and stops one that lags without skipping an entry", async (t) => {
  const run = await newRun(server, 10)
  const [socket, scope] = [await connectSocket(t, server), { runId: run.id }]
  const [live, slow] = [await socket.replay({ scope }), socket.subscribe({ scope, credit: 1, limit: 2 }, { stalled: true })]
  await until(() => slow.frames.length)
  await run.snapshotAndCompact(9)
  await run.append(numbered(1, 10))
  slow.resume()
  await until(() => slow.isEnded && live.entries.length === 11)
  assert.deepEqual([seqs(slow.entries), slow.error.code, live.error], [[0, 1], "compacted", undefined])
})

test("identities, status, snapshots and the floor's cursor outlast compaction and a kill -9", async (t) => {
  const own = await startServer(t)
  const [run, identity] = [await newRun(own), { sourceId: "worker", sourceSeq: 0 }]
  const sent = [control({ status: "running" }), log(1)]
  const first = await run.append(sent, identity)
  const cursor = await run.cursorAt(1)
  await run.putCheckpoint(1)
  await run.snapshotAndCompact(1)
  for (const _ of range(2)) {
    assert.deepEqual(await run.append(sent, identity), { ...first, status: "duplicate" })
    assertRefused(await run.try.append(log("other"), identity), "idempotency_conflict")
    assert.equal((await run.info()).status, "running")
    assert.deepEqual([(await run.snapshot()).cursor, (await run.checkpoint()).cursor], [cursor, cursor])
    assert.deepEqual((await run.read(position(cursor))).cursors, [cursor])
    assertRefused(await run.try.read(), "compacted")
    await own.kill().then(() => own.start())
  }
})
