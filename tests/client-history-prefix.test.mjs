// Under a prefix, what happens to one run's past concerns that run alone.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { compact, fromSnapshot, noting } from "./support/client-history.mjs"
import { follow, newRun, numbered, open, overBoth, payloads, places, refusal } from "./support/client.mjs"
import { startServer, until } from "./support/server.mjs"

const server = await startServer({ after })
const oops = new Error("oops")

overBoth((kind) => {
  /** Runs `a` and `b`, with payloads from 0 and from 10, and the cursors at their ends. */
  async function twoRuns(t) {
    const [client, prefix] = [await open(t, server, kind), `${newRun()}/`]
    const [a, b, scope] = [`${prefix}a`, `${prefix}b`, { prefix }]
    await Promise.all([server.append(a, numbered(3)), server.append(b, numbered(3, 10))])
    return { client, a, b, scope, cursors: (await client.read({ scope })).cursors }
  }

  test("one run's closing does not finish the subscription", async (t) => {
    const { client, a, b, scope, cursors } = await twoRuns(t)
    const seen = follow(client.subscribe({ scope, cursors }))
    await client.closeRun(a, { status: "failed" })
    await seen.reach(1)
    await client.append(b, numbered(1, 13))
    assert.deepEqual(payloads(await seen.reach(2)), [{ status: "failed" }, 13])
  })

  test("a deleted run is forgotten, with a handler or without, and its id starts afresh", async (t) => {
    const { client, a, b, scope } = await twoRuns(t)
    const onRunDeleted = noting()
    const all = [{ onRunDeleted, onRewind: assert.fail, onRunError: assert.fail }, {}].map((handlers) =>
      follow(client.subscribe({ scope, ...handlers })))
    await Promise.all(all.map((seen) => seen.reach(6)))
    await client.deleteRun(a)
    for (const { subscription } of all) await until(() => !(a in places(subscription.progress().delivered)))
    await client.append(a, numbered(1, 100))
    for (const seen of all) {
      assert.deepEqual(payloads(await seen.reach(7)).slice(6), [100])
      assert.deepEqual(places(seen.subscription.progress().delivered), { [a]: 0, [b]: 2 })
    }
    assert.deepEqual(onRunDeleted.calls, [a])
  })

  test("an id that was used again while the follower was away comes after onRunDeleted, from its start", async (t) => {
    const { client, a, scope, cursors } = await twoRuns(t)
    await client.deleteRun(a)
    await client.append(a, numbered(4, 100))
    const log = []
    const onRunDeleted = (runId) => log.push(runId)
    await client.subscribe({ scope, cursors, onRunDeleted, apply: ({ payload }) => log.push(payload) }).caughtUp
    assert.deepEqual(log, [a, 100, 101, 102, 103])
  })

  test("when onRunDeleted throws, a subscription that resumes hears of the deletion again", async (t) => {
    const { client, a, scope, cursors } = await twoRuns(t)
    await client.deleteRun(a)
    const failing = client.subscribe({ scope, cursors, onRunDeleted: () => Promise.reject(oops), apply() {} })
    await assert.rejects(failing.finished, oops)
    const onRunDeleted = noting()
    await client.subscribe({ scope, cursors: failing.progress().applied, onRunDeleted, apply() {} }).caughtUp
    assert.deepEqual(onRunDeleted.calls, [a])
  })

  test("each refused run goes to its own handler", async (t) => {
    const { client, a, b, scope, cursors } = await twoRuns(t)
    await client.rewind(a, { afterSeq: 0 })
    await client.append(a, numbered(1, 100))
    await client.append(b, numbered(3, 13))
    await compact(client, b, 4)
    const { refused } = await client.read({ scope, cursors })
    const codes = Object.fromEntries(refused.map(({ runId, error }) => [runId, error.code]))
    assert.deepEqual(codes, { [a]: "lineage_changed", [b]: "compacted" })
    const [onRewind, onResync] = [noting(), noting(fromSnapshot(client))]
    const seen = follow(client.subscribe({ scope, cursors, onRewind, onResync, onRunError: assert.fail }))
    await seen.subscription.caughtUp
    assert.deepEqual(new Set(payloads(seen.entries)), new Set([100, 15]))
    assert.deepEqual([onRewind.calls.length, onResync.calls.length], [1, 1])
  })

  test("handlers with no entries before them do not wait for a loop", async (t) => {
    const { client, a, b, scope, cursors } = await twoRuns(t)
    for (const runId of [a, b]) await client.rewind(runId, { afterSeq: 0 })
    const subscription = client.subscribe({ scope, cursors, onRewind() {} })
    await subscription.caughtUp
    assert.deepEqual(places(subscription.progress().delivered), { [a]: 0, [b]: 0 })
  })

  for (const [code, change] of [
    ["lineage_changed", (client, runId) => client.rewind(runId, { afterSeq: 0 })],
    ["compacted", async (client, runId) => compact(client, runId, (await client.append(runId, numbered(2))).lastSeq)],
  ]) {
    test(`onRunError hears once of ${code}, and the rest goes on; without it, or if it throws, all fails`, async (t) => {
      const { client, a, b, scope, cursors } = await twoRuns(t)
      await change(client, a)
      const heard = []
      const seen = follow(client.subscribe({ scope, cursors, onRunError: (error, runId) => heard.push([error.code, runId]) }))
      await seen.subscription.caughtUp
      await client.append(a, numbered(5))
      await client.append(b, numbered(1, 13))
      assert.deepEqual([payloads(await seen.reach(1)), heard], [[13], [[code, a]]])
      assert.deepEqual(places(seen.subscription.progress().delivered), { [a]: 2, [b]: 3 })
      await assert.rejects(client.subscribe({ scope, cursors, apply() {} }).finished, refusal(code))
      await assert.rejects(client.subscribe({ scope, cursors, apply() {}, onRunError: () => Promise.reject(oops) }).finished, oops)
    })
  }

  test("a compacted run that has no cursor is not skipped", async (t) => {
    const { client, a, scope } = await twoRuns(t)
    await compact(client, a, 1)
    await assert.rejects(client.subscribe({ scope, apply() {} }).finished, refusal("compacted"))
    const seen = follow(client.subscribe({ scope, onResync: fromSnapshot(client) }))
    await seen.subscription.caughtUp
    assert.deepEqual(payloads(seen.entries).toSorted((x, y) => x - y), [2, 10, 11, 12])
  })

  test("an idle follower hears of one run's rewind, and misses nothing of the other", async (t) => {
    const { client, a, b, scope, cursors } = await twoRuns(t)
    const onRewind = noting(() => client.append(b, numbered(1, 13)))
    const seen = follow(client.subscribe({ scope, cursors, onRewind }))
    await seen.subscription.caughtUp
    await client.rewind(a, { afterSeq: 1 })
    await seen.reach(1)
    await client.append(a, numbered(1, 100))
    assert.deepEqual([payloads(await seen.reach(2)), onRewind.calls], [[13, 100], [{ runId: a, generation: 1, afterSeq: 1 }]])
  })
}, { timeout: 120_000 })
