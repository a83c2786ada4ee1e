// Following a run to its end, starting elsewhere than at its start, and keeping state beside it.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { VIEW, compact, seqs, withRun } from "./support/client-history.mjs"
import { NOWHERE, cursor, mockTransport, page } from "./support/client-mock.mjs"
import { follow, numbered, open, overBoth, places, range, refusal } from "./support/client.mjs"
import { startServer } from "./support/server.mjs"

const server = await startServer({ after })
const large = (count) => range(count).map(() => ({ eventType: "n", payload: "x".repeat(900_000) }))

overBoth((kind) => {
  test("a live loop ends by itself after the closing entry, and the run takes no more", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 2)
    const seen = follow(client.subscribe({ scope }))
    await seen.subscription.caughtUp
    assert.equal((await client.closeRun(runId, { status: "failed" })).status, "accepted")
    await Promise.all([seen.ended, seen.subscription.finished])
    assert.ifError(seen.error)
    assert.deepEqual(seen.entries.map((entry) => entry.eventType), ["n", "n", "wakeline.run.closed"])
    assert.equal((await client.closeRun(runId, { status: "failed" })).status, "duplicate")
    await assert.rejects(client.append(runId, numbered(1)), refusal("closed"))
  })

  for (const [story, options, expected] of [
    ["in small frames", () => ({ limit: 2, credit: 1 }), range(6)],
    ["through a filter that hides the closing entry", () => ({ types: "n" }), range(5)],
    ["from its last two entries", () => ({ last: 2 }), [4, 5]],
    ["from its very end", (runId) => ({ cursors: [{ runId, afterSeq: 5 }] }), []],
  ]) {
    test(`a closed run that is applied ${story} catches up and finishes`, async (t) => {
      const { client, runId, scope } = await withRun(t, server, kind, 5)
      await client.closeRun(runId, { status: "succeeded" })
      const applied = []
      const subscription = client.subscribe({ scope, ...options(runId), apply: async ({ seq }) => applied.push(seq) })
      await Promise.all([subscription.caughtUp, subscription.finished])
      assert.deepEqual([applied, places(subscription.progress().applied)], [expected, { [runId]: 5 }])
    })
  }

  test("without a loop, a closed run keeps its entries for one, and finishes if there are none", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 2)
    await client.closeRun(runId, { status: "succeeded" })
    const whole = client.subscribe({ scope })
    await whole.caughtUp
    await client.subscribe({ scope, cursors: [{ runId, afterSeq: 2 }] }).finished
    const seen = follow(whole)
    await seen.ended
    assert.deepEqual(seqs(seen.entries), range(3))
  })

  for (const [story, count, options, expected] of [
    ["the newest three", 10, { last: 3 }, [7, 8, 9]],
    ["more than the run has", 2, { last: 5 }, [0, 1]],
    ["a run that is not there yet", 0, { last: 5 }, []],
    ["as many as a page holds", 1124, { last: 1024 }, range(1024, 100)],
    ["more than its limit", 10, { last: 5, limit: 2 }, range(5, 5)],
    ["a filter that matches nothing so far", 10, { last: 2, types: "later" }, []],
    ["the earliest of a whole run", 3, { from: "earliest" }, range(3)],
    ["the earliest of a run that is not there yet", 0, { from: "earliest" }, []],
  ]) {
    test(`a subscription starts with ${story}, and follows on`, async (t) => {
      const { client, runId, scope } = await withRun(t, server, kind, count)
      const seen = follow(client.subscribe({ scope, ...options }))
      await seen.subscription.caughtUp
      assert.deepEqual(seqs(seen.entries), expected)
      await client.append(runId, { eventType: "later" })
      assert.deepEqual(seqs(await seen.reach(expected.length + 1)), [...expected, count])
    })
  }

  test("`last` and `context` give all that was asked for, though large entries take several pages", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 0)
    await server.append(runId, large(6))
    assert.deepEqual(seqs(await client.context(runId, 3)), range(5, 1))
    const seen = follow(client.subscribe({ scope, last: 4 }))
    await seen.subscription.caughtUp
    assert.deepEqual(seqs(seen.entries), range(4, 2))
  })

  test("`last` and `from` stop at the floor, yield to a cursor, and are for one run", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 8)
    await compact(client, runId, 4)
    const cursors = [{ runId, afterSeq: 5 }]
    for (const [options, first] of [[{ last: 6 }, 5], [{ from: "earliest" }, 5], [{ last: 1, cursors }, 6]]) {
      assert.deepEqual(seqs(await follow(client.subscribe({ scope, ...options })).reach(8 - first)), range(8 - first, first))
    }
    for (const options of [{ scope: { prefix: "" }, last: 1 }, { scope, last: 1, from: "earliest" }, { scope, last: -1 }]) {
      assert.throws(() => client.subscribe(options), refusal("invalid_request"))
    }
  })

  test("`context` gives what there is around an entry, and says why when there is no such entry", async (t) => {
    const { client, runId } = await withRun(t, server, kind, 10)
    for (const [seq, expected] of [[0, range(3)], [5, range(5, 3)], [9, range(3, 7)]]) {
      assert.deepEqual(seqs(await client.context(runId, seq)), expected)
    }
    await compact(client, runId, 3)
    assert.deepEqual(seqs(await client.context(runId, 4)), [4, 5, 6])
    const resync = { runId, checkpointSeq: 3, generation: 0 }
    for (const seq of [0, 3]) await assert.rejects(client.context(runId, seq), refusal("compacted", { resync }))
    for (const [id, seq] of [[runId, 10], [runId, 99], ["absent", 0]]) await assert.rejects(client.context(id, seq), refusal("not_found"))
    for (const seq of ["5", -1, 1.5]) await assert.rejects(client.context(runId, seq), refusal("invalid_request", { path: "seq" }))
    assert.deepEqual(client.progress().delivered, [])
  })

  test("a snapshot is found only as it was put, moves no cursor, and leads on to the next entry", async (t) => {
    const { client, runId, scope } = await withRun(t, server, kind, 6)
    const key = { runId, ...VIEW }
    await client.putSnapshot({ ...key, seq: 3, state: null })
    await client.putSnapshot({ ...key, lineageId: "other", seq: 1, state: "é" })
    assert.equal((await client.putSnapshot({ ...key, seq: 2, state: "older" })).stored, false)
    const { cursor: from, ...snapshot } = await client.snapshot({ ...key, atLeastSeq: 3 })
    assert.deepEqual(snapshot, { ...VIEW, lineageId: runId, seq: 3, state: null })
    assert.equal((await client.snapshot({ ...key, lineageId: "other" })).state, "é")
    for (const other of [{ atLeastSeq: 4 }, { projectionVersion: 2 }, { projection: "x" }, { lineageId: "x" }]) {
      await assert.rejects(client.snapshot({ ...key, ...other }), refusal("not_found"))
    }
    assert.deepEqual(client.progress().delivered, [])
    assert.deepEqual(seqs(await follow(client.subscribe({ scope, cursors: [from] })).reach(2)), [4, 5])
    for (const deleted of [true, false]) assert.equal((await client.deleteSnapshot(key)).deleted, deleted)
    await assert.rejects(client.snapshot(key), refusal("not_found"))
  })

  test("a checkpoint larger than any frame comes back whole, to a writer only", async (t) => {
    const { client, runId } = await withRun(t, server, kind, 3)
    const state = "s".repeat(9 << 20)
    await client.putCheckpoint(runId, { seq: 1, state })
    const checkpoint = await client.checkpoint(runId)
    assert.deepEqual([checkpoint.state === state, checkpoint.seq, places([checkpoint.cursor])], [true, 1, { [runId]: 1 }])
    const { capability } = await client.mint({ access: "read", ttlMs: 60_000 })
    const reader = await open(t, server, kind, { capability })
    await assert.rejects(reader.checkpoint(runId), refusal("unauthorized"))
    assert.equal((await client.deleteCheckpoint(runId)).deleted, true)
    await assert.rejects(client.checkpoint(runId), refusal("not_found"))
  })

  const mocked = (t, result) => {
    const answer = ({ url }) => (url ? result : [{ type: "reply", result }])
    return open(t, NOWHERE, kind, { transport: mockTransport(kind, answer, { snapshotBytes: 1000 }) })
  }
  const right = { ...VIEW, lineageId: "r", seq: 5, cursor: cursor(5), state: 1 }
  const asked = { runId: "r", ...VIEW, atLeastSeq: 5 }

  test("the client refuses a snapshot that is not the one it asked for", async (t) => {
    assert.deepEqual(await (await mocked(t, right)).snapshot(asked), right)
    for (const wrong of [
      { projection: "x" },
      { projectionVersion: 2 },
      { lineageId: "x" },
      { seq: 4, cursor: cursor(4) },
      { cursor: cursor(6) },
      { cursor: cursor(5, { runId: "x" }) },
      { cursor: cursor(5, { generation: undefined }) },
      { state: undefined },
    ]) {
      await assert.rejects((await mocked(t, { ...right, ...wrong })).snapshot(asked), refusal("protocol_violation"))
    }
  })

  test("the client refuses oversized state, coming or going", async (t) => {
    const state = "s".repeat(100_000)
    const client = await mocked(t, { ...right, state })
    await assert.rejects(client.snapshot(asked), refusal("frame_too_large"))
    await assert.rejects(client.checkpoint("r"), refusal("frame_too_large"))
    await assert.rejects(client.putSnapshot({ runId: "r", ...VIEW, seq: 5, state }), refusal("frame_too_large"))
    await assert.rejects(client.putCheckpoint("r", { seq: 5, state }), refusal("frame_too_large"))
  })

  test("`context` does not page for ever when the pages make no progress", async (t) => {
    await assert.rejects((await mocked(t, page(7, [7], { beforeSeq: 7 }))).context("r", 5), refusal("protocol_violation"))
  })
}, { timeout: 120_000 })
