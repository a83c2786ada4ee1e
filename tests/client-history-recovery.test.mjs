// A subscription to one run whose past is compacted, rewound, deleted or restored from a backup.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { faultyTransport } from "wakeline/testing"
import { compact, fromSnapshot, losing, noting, seqs, withRun } from "./support/client-history.mjs"
import { NOWHERE, mockTransport } from "./support/client-mock.mjs"
import { follow, gate, numbered, open, overBoth, payloads, places, range, refusal, take, transportOf } from "./support/client.mjs"
import { startServer, until } from "./support/server.mjs"

const server = await startServer({ after })
const oops = new Error("oops")
const fail = () => Promise.reject(oops)

overBoth((kind) => {
  test("progress moves only after onResync, and to where the snapshot reached", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 10)
    await compact(client, runId, 4, 6)
    const [restoring, applied] = [gate(), []]
    const onResync = noting((resync) => restoring.then(() => fromSnapshot(client)(resync)))
    const subscription = client.subscribe({ scope, cursors: [{ runId, afterSeq: 3 }], onResync, apply: ({ seq }) => applied.push(seq) })
    await until(() => onResync.calls.length)
    assert.deepEqual(Object.values(subscription.progress()).map(places), [{ [runId]: 3 }, { [runId]: 3 }])
    restoring.release()
    await subscription.caughtUp
    assert.deepEqual([onResync.calls, applied], [[{ runId, checkpointSeq: 4, generation: 0 }], [7, 8, 9]])
    const atFloor = follow(client.subscribe({ scope, cursors: [{ runId, afterSeq: 4 }] }))
    assert.deepEqual(seqs(await atFloor.reach(5)), range(5, 5))
  })

  for (const [what, onResync, expected] of [
    ["is missing", undefined, refusal("compacted")],
    ["throws", fail, oops],
    ["returns nothing", () => {}, refusal("compacted")],
    ["returns another run's cursor", () => ({ runId: "other", afterSeq: 6 }), refusal("compacted")],
    ["returns a cursor below the floor", ({ runId }) => ({ runId, afterSeq: 3 }), refusal("compacted")],
    ["returns a misspelt cursor", ({ runId }) => ({ runId, afterSeq: 6, gen: 0 }), refusal("invalid_request")],
    ["returns a mistyped cursor", ({ runId }) => ({ runId, afterSeq: "6" }), refusal("invalid_request")],
  ]) {
    test(`when onResync ${what}, the subscription fails and nothing moves`, async (t) => {
      const { client, runId, scope } = await withRun(t, server, kind, 10)
      await compact(client, runId, 4)
      const cursors = [{ runId, afterSeq: 1 }]
      for (const apply of [assert.fail, undefined]) {
        const subscription = client.subscribe({ scope, cursors, onResync, apply })
        await Promise.all([assert.rejects(subscription.finished, expected), assert.rejects(subscription.caughtUp, expected)])
        assert.deepEqual(subscription.progress(), { delivered: cursors, applied: cursors })
      }
    })
  }

  test("a floor that rises during a resync brings another, also before anything iterates", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 10)
    await compact(client, runId, 2)
    const onResync = noting(async (resync) => {
      const cursor = await fromSnapshot(client)(resync)
      if (resync.checkpointSeq === 2) await compact(client, runId, 7)
      return cursor
    })
    const subscription = client.subscribe({ scope, onResync })
    await subscription.caughtUp
    assert.deepEqual([seqs(await follow(subscription).reach(2)), onResync.calls.length], [[8, 9], 2])
  })

  test("a resync that leads back to the same refusal fails, and does not loop", async (t) => {
    const error = { code: "compacted", message: "gone", resync: { runId: "r", checkpointSeq: 4, generation: 0 } }
    const answer = ({ url }) => (url ? Response.json({ error }, { status: 410 }) : [{ type: "ended", error }])
    const client = await open(t, NOWHERE, kind, { transport: mockTransport(kind, answer) })
    const onResync = noting(() => ({ runId: "r", afterSeq: 4 }))
    await assert.rejects(client.subscribe({ scope: { runId: "r" }, onResync, apply: assert.fail }).finished, refusal("compacted"))
    assert.equal(onResync.calls.length, 1)
  })

  test("idle followers hear of a rewind: one goes on from the boundary, and those that cannot fail where they stood", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 5)
    const onRewind = noting()
    const [able, bare, throwing] = [onRewind, undefined, fail].map((onRewind) => follow(client.subscribe({ scope, onRewind })))
    await Promise.all([able, bare, throwing].map(({ subscription }) => subscription.caughtUp))
    const rewind = { runId, generation: 1, afterSeq: 2 }
    assert.deepEqual(await client.rewind(runId, { afterSeq: 2 }), rewind)
    await assert.rejects(bare.subscription.finished, refusal("lineage_changed", { rewind }))
    await assert.rejects(throwing.subscription.finished, oops)
    for (const { subscription } of [bare, throwing]) assert.deepEqual(places(subscription.progress().delivered), { [runId]: 4 })
    await until(() => able.subscription.progress().delivered[0].generation === 1)
    await client.append(runId, numbered(2, 100))
    assert.deepEqual([payloads(await able.reach(7)), onRewind.calls], [[...range(5), 100, 101], [rewind]])
  })

  for (const [what, afterSeq, answer, expected] of [
    ["past two rewinds goes on from the lower boundary", 8, () => {}, [100, 101, 200]],
    ["before the boundary goes on from where it was", 1, () => {}, [2, 3, 100, 101, 200]],
    ["goes on from the cursor that onRewind returns", 8, ({ runId }) => ({ runId, afterSeq: -1 }), [...range(4), 100, 101, 200]],
  ]) {
    test(`a follower ${what}`, async (t) => {
      const { client, runId, scope } = await withRun(t, server, kind, 10)
      const { cursors } = await client.readRun(runId, { limit: afterSeq + 1 })
      await client.rewind(runId, { afterSeq: 3 })
      await client.append(runId, numbered(4, 100))
      await client.rewind(runId, { afterSeq: 5 })
      await client.append(runId, numbered(1, 200))
      const onRewind = noting(answer)
      const seen = follow(client.subscribe({ scope, cursors, onRewind }))
      await seen.subscription.caughtUp
      assert.deepEqual([payloads(seen.entries), onRewind.calls], [expected, [{ runId, generation: 2, afterSeq: 3 }]])
    })
  }

  test("onRewind waits for a slow apply to finish what came before", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 3)
    const [slow, log] = [gate(), []]
    const apply = ({ payload }) => (log.push(payload), slow)
    const subscription = client.subscribe({ scope, apply, onRewind: () => log.push("rewind") })
    await until(() => log.length)
    await client.rewind(runId, { afterSeq: 0 })
    await client.append(runId, numbered(1, 100))
    await client.closeRun(runId, { status: "failed" })
    slow.release()
    await subscription.finished
    assert.deepEqual(log, [0, 1, 2, "rewind", 100, { status: "failed" }])
  })

  test("a deleted run fails its follower, or starts afresh through onRewind", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 2)
    const [able, bare] = [() => {}, undefined].map((onRewind) => follow(client.subscribe({ scope, onRewind })))
    await Promise.all([able.reach(2), bare.reach(2)])
    for (const deleted of [true, false]) assert.equal((await client.deleteRun(runId)).deleted, deleted)
    await assert.rejects(bare.subscription.finished, refusal("lineage_changed", { deleted: true }))
    await client.append(runId, numbered(1, 100))
    assert.deepEqual(payloads(await able.reach(3)), [0, 1, 100])
    assert.equal((await client.deleteRun("never-there")).deleted, false)
  })

  for (const [name, options, answer, left] of [
    ["rewind", { afterSeq: 1 }, (runId) => ({ runId, generation: 1, afterSeq: 1 }), [0, 1, 100]],
    ["deleteRun", {}, () => ({ deleted: true, generation: 1 }), [100]],
  ]) {
    test(`a ${name} whose answer is lost happens once, and spares what was written since`, async (t) => {
      const transport = losing(kind, name, () => server.append(runId, numbered(1, 100)))
      const { client, runId } = await withRun(t, server, kind, 5, { transport })
      assert.deepEqual(await client[name](runId, options), answer(runId))
      assert.deepEqual([transport.hasLost, payloads(await server.entries(runId))], [true, left])
      await assert.rejects(client[name](runId, { ...options, generation: 0 }), refusal("lineage_changed"))
    })
  }

  test("a writer is told once that another rewound its run", async (t) => {
    const { client, runId } = await withRun(t, server, kind, 0)
    await client.append(runId, numbered(3))
    await (await open(t, server, kind)).rewind(runId, { afterSeq: 0 })
    await assert.rejects(client.append(runId, numbered(1)), refusal("lineage_changed"))
    assert.equal((await client.append(runId, numbered(1))).firstSeq, 1)
  })

  test("state that was folded before a rewind is not stored after it, though this client has written nothing", async (t) => {
    const { client: operator, runId, scope } = await withRun(t, server, kind, 5)
    const reader = await open(t, server, kind)
    await take(reader.subscribe({ scope }), 5)
    await operator.rewind(runId, { afterSeq: 1 })
    await operator.append(runId, numbered(5, 100))
    await assert.rejects(reader.putCheckpoint(runId, { seq: 4, state: "stale" }), refusal("lineage_changed"))
  })

  test("backed up at 100, read to 150, restored and appended to 200: every follower is told", async (t) => {
    const own = await startServer(t)
    const transport = faultyTransport({ transport: transportOf(kind) })
    const { client, runId, scope } = await withRun(t, own, kind, 101, { transport })
    assert.equal((await own.cli(["backup", "copy.db"])).code, 0)
    await own.append(runId, numbered(50, 101))
    const onRewind = noting()
    const options = [{ scope, onRewind }, { scope: { prefix: "" }, onRewind }, { scope }]
    const [single, wide, bare] = options.map((each) => follow(client.subscribe(each)))
    await Promise.all([single, wide, bare].map((seen) => seen.reach(151)))
    transport.offline = true
    await own.kill("SIGTERM")
    assert.equal((await own.cli(["restore", "copy.db"])).code, 0)
    await own.start()
    await own.append(runId, numbered(100, 1000))
    transport.offline = false
    const rewind = { runId, generation: 0, afterSeq: -1 }
    await assert.rejects(bare.subscription.finished, refusal("lineage_changed", { rewind }))
    for (const seen of [single, wide]) assert.deepEqual(payloads(await seen.reach(352)).slice(151), [...range(101), ...range(100, 1000)])
    assert.deepEqual([onRewind.calls, bare.entries.length], [[rewind, rewind], 151])
  })
}, { timeout: 120_000 })
