// Subscriptions: what they deliver, where they stand, and how they end.

import assert from "node:assert/strict"
import { getEventListeners } from "node:events"
import { after, test } from "node:test"
import { faultyTransport } from "wakeline/testing"
import {
  follow, gate, newRun, numbered, open, overBoth, payloads, places, range, refusal, take, transportOf,
} from "./support/client.mjs"
import { startServer, until } from "./support/server.mjs"

const server = await startServer({ after })

overBoth((kind) => {
  /** A client, and a new run with so many entries. */
  async function setUp(t, count, options) {
    const runId = newRun()
    if (count) await server.append(runId, numbered(count))
    return { client: await open(t, server, kind, options), runId, scope: { runId } }
  }

  test("replay turns into live while a writer keeps going, with nothing missed or repeated", async (t) => {
    const { client, runId, scope } = await setUp(t, 2000)
    const seen = follow(client.subscribe({ scope, limit: 50 }))
    for (const index of range(20)) await server.append(runId, numbered(10, 2000 + 10 * index))
    assert.deepEqual(await seen.reach(2200), await server.entries(runId))
    assert.equal(client.status.current.transport, kind)
  })

  test("a viewer that arrives first is caught up at once, and sees the runs that come later under its prefix", async (t) => {
    const { client, runId, scope } = await setUp(t)
    const [one, all] = [follow(client.subscribe({ scope })), follow(client.subscribe({ scope: { prefix: runId } }))]
    await Promise.all([one.subscription.caughtUp, all.subscription.caughtUp])
    for (const id of [newRun(), `${runId}/child`, runId]) await server.append(id, numbered(2))
    assert.deepEqual(payloads(await one.reach(2)), [0, 1])
    assert.equal((await all.reach(4)).length, 4)
    assert.deepEqual(places(all.subscription.progress().delivered), { [runId]: 1, [`${runId}/child`]: 1 })
  })

  test("delivered moves with each entry handed over, and is a cursor to resume from", async (t) => {
    const { client, runId, scope } = await setUp(t, 5)
    const subscription = client.subscribe({ scope })
    await subscription.caughtUp
    assert.deepEqual(subscription.progress(), { delivered: [], applied: [] })
    for await (const { seq, emittedAtMs } of subscription) {
      assert.deepEqual(subscription.progress(), { delivered: [{ runId, afterSeq: seq, generation: 0, atMs: emittedAtMs }], applied: [] })
      if (seq === 2) break
    }
    await subscription.finished
    assert.deepEqual(payloads(await take(client.subscribe({ scope, cursors: subscription.progress().delivered }), 2)), [3, 4])
  })

  test("applied moves only once apply has succeeded, and close waits for the apply under way", async (t) => {
    const { client, runId, scope } = await setUp(t, 5)
    const [held, seen] = [gate(), []]
    const subscription = client.subscribe({ scope, apply: ({ seq }) => seen.push(seq) === 3 && held })
    await until(() => seen.length === 3)
    const { delivered, applied } = subscription.progress()
    assert.deepEqual([places(delivered), places(applied)], [{ [runId]: 2 }, { [runId]: 1 }])
    subscription.close()
    held.release()
    await subscription.finished
    assert.deepEqual([seen, places(subscription.progress().applied)], [[0, 1, 2], { [runId]: 2 }])
  })

  for (const [what, thrown, fail] of [
    ["an error that apply throws", new RangeError("mine"), (error) => assert.fail(error)],
    ["a bare value that apply rejects with", "mine", (value) => Promise.reject(value)],
  ]) {
    test(`${what} comes out as it is, and resuming from applied retries that entry`, async (t) => {
      const { client, scope } = await setUp(t, 5)
      const subscription = client.subscribe({ scope, apply: ({ seq }) => seq === 3 && fail(thrown) })
      await assert.rejects(subscription.finished, (error) => error === thrown)
      await assert.rejects(subscription.caughtUp, (error) => error === thrown)
      assert.deepEqual(payloads(await take(client.subscribe({ scope, cursors: subscription.progress().applied }), 2)), [3, 4])
    })
  }

  test("a name goes on from the last of that name, from applied if it applied; cursors and other names do not", async (t) => {
    const { client, runId, scope } = await setUp(t, 10)
    const first = async (options) => (await take(client.subscribe({ scope, ...options }), 1))[0].seq
    await take(client.subscribe({ scope, name: "view" }), 3)
    assert.deepEqual([await first({ name: "view" }), await first({ name: "other" }), await first({})], [3, 0, 0])
    await assert.rejects(client.subscribe({ scope, name: "view", apply: ({ seq }) => assert.notEqual(seq, 7) }).finished)
    assert.equal(await first({ name: "view" }), 7)
    assert.equal(await first({ name: "view", cursors: [{ runId, afterSeq: 0 }] }), 1)
    assert.equal(await first({ name: "view" }), 2)
  })

  test("subscriptions are independent, and the client reports the furthest of each kind, even once closed", async (t) => {
    const { client, runId, scope } = await setUp(t, 10)
    const ahead = client.subscribe({ scope, cursors: [{ runId, afterSeq: 6 }] })
    const behind = client.subscribe({ scope, apply: ({ seq }) => seq === 2 && behind.close() })
    assert.deepEqual(payloads(await take(ahead, 2)), [7, 8])
    await behind.finished
    const progress = client.progress()
    assert.deepEqual([places(progress.delivered), places(progress.applied)], [{ [runId]: 8 }, { [runId]: 2 }])
    client.close()
    assert.deepEqual(client.progress(), progress)
  })

  test("batches yields arrays within the limit, and a credit of one slides as they are taken", async (t) => {
    const { client, runId, scope } = await setUp(t, 100)
    const [subscription, entries] = [client.subscribe({ scope, limit: 10, credit: 1 }), []]
    for await (const batch of subscription.batches()) {
      assert.equal(batch.length, 10)
      assert.deepEqual(places(subscription.progress().delivered), { [runId]: batch.at(-1).seq })
      if (entries.push(...batch) === 100) break
    }
    assert.deepEqual(payloads(entries), range(100))
  })

  test("caughtUp waits until the whole backlog has been applied", async (t) => {
    const { client, scope } = await setUp(t, 300)
    let applied = 0
    await client.subscribe({ scope, limit: 20, apply: () => new Promise(setImmediate).then(() => applied++) }).caughtUp
    assert.equal(applied, 300)
  })

  test("types filters on the server, and the cursor covers what was skipped", async (t) => {
    const { client, runId, scope } = await setUp(t)
    await server.append(runId, ["agent.say", "log", "agents", "done", "agent.act", "log"].map((eventType) => ({ eventType })))
    for (const types of [["agent.*", "done"], "agent.*,done"]) {
      const seen = follow(client.subscribe({ scope, types }))
      await seen.subscription.caughtUp
      assert.deepEqual(seen.entries.map((entry) => entry.seq), [0, 3, 4])
      assert.deepEqual(places(seen.subscription.progress().delivered), { [runId]: 5 })
    }
  })

  test("raw keeps each entry's tokens on every path, also when frames come twice", async (t) => {
    const { client, runId, scope } = await setUp(t, 0, { transport: faultyTransport({ transport: transportOf(kind), repeat: 1 }) })
    const tokens = ["9007199254740993", "1.10", String.raw`"\u0000"`, String.raw`"\ud83d"`, String.raw`["a,\n",{"é":1e400}]`]
    await server.append(runId, `[${tokens.map((token) => `{"eventType":"n",\n"payload":\n${token}}`)}]`)
    const pages = [await client.readRun(runId, { raw: true }), await client.read({ scope, raw: true })]
    for (const entries of [await take(client.subscribe({ scope, raw: true, limit: 2 }), 5), ...pages.map((page) => page.entries)]) {
      assert.equal(entries.length, tokens.length)
      for (const { raw, ...entry } of entries) {
        assert.ok(raw.includes(`"payload":${tokens[entry.seq]}`), raw)
        assert.deepEqual(JSON.parse(raw), entry)
      }
    }
    assert.equal("raw" in (await take(client.subscribe({ scope }), 1))[0], false)
  })

  for (const [how, end] of [
    ["close", ({ subscription }) => subscription.close()],
    ["its signal", ({ controller }) => controller.abort()],
    ["closing the client", ({ client }) => client.close()],
    ["returning its iterator", ({ iterator }) => void iterator.return()],
  ]) {
    test(`${how} quietly ends a subscription that is waiting on a quiet run`, { timeout: 20_000 }, async (t) => {
      const { client, runId, scope } = await setUp(t, 1)
      const controller = new AbortController()
      const subscription = client.subscribe({ scope, signal: controller.signal })
      const iterator = subscription[Symbol.asyncIterator]()
      await iterator.next()
      const waiting = iterator.next()
      await subscription.caughtUp
      end({ client, subscription, controller, iterator })
      assert.deepEqual(await waiting, { done: true, value: undefined })
      await subscription.finished
      assert.deepEqual(places(subscription.progress().delivered), { [runId]: 0 })
      assert.deepEqual(getEventListeners(controller.signal, "abort"), [])
    })
  }

  test("nothing is delivered after close, or with a signal that was already aborted", async (t) => {
    const { client, scope } = await setUp(t, 5)
    const [subscription, seen] = [client.subscribe({ scope }), []]
    for await (const { seq } of subscription) if (seen.push(seq)) subscription.close()
    const aborted = client.subscribe({ scope, signal: AbortSignal.abort(), apply: ({ seq }) => seen.push(seq) })
    await aborted.finished
    await assert.rejects(aborted.caughtUp, refusal("closed"))
    assert.deepEqual(seen, [0])
  })

  test("a second consumer is refused, and the first goes on", async (t) => {
    const { client, runId, scope } = await setUp(t)
    const seen = follow(client.subscribe({ scope }))
    await assert.rejects(take(seen.subscription, 1), refusal("invalid_request"))
    await server.append(runId, numbered(1))
    assert.deepEqual(payloads(await seen.reach(1)), [0])
  })

  test("a refusal reaches the loop, caughtUp and finished, and harms no other subscription", async (t) => {
    const { client, runId, scope } = await setUp(t, 1)
    const healthy = follow(client.subscribe({ scope }))
    for (const [options, code] of [
      [{ limit: 1025 }, "invalid_request"],
      [{ cursors: [{ runId, afterSeq: 0, generation: 7 }] }, "lineage_changed"],
    ]) {
      const subscription = client.subscribe({ scope, ...options })
      for (const promise of [take(subscription, 1), subscription.caughtUp, subscription.finished]) {
        await assert.rejects(promise, refusal(code))
      }
      await assert.rejects(client.subscribe({ scope, ...options, apply() {} }).finished, refusal(code))
    }
    await server.append(runId, numbered(1, 1))
    assert.deepEqual(payloads(await healthy.reach(2)), [0, 1])
  })

  test("a subscription refused before anyone iterates is let go, and still tells a late loop why", async (t) => {
    const [{ client, scope }, { signal }] = [await setUp(t), new AbortController()]
    const subscription = client.subscribe({ scope, limit: 1025, signal })
    await assert.rejects(subscription.caughtUp, refusal("invalid_request"))
    await until(() => getEventListeners(signal, "abort").length === 0)
    await assert.rejects(take(subscription, 1), refusal("invalid_request"))
  })
})

test("a mistake in a subscription's options is refused at once, by name", async (t) => {
  const client = await open(t, server, "polling")
  for (const [options, path] of [
    [{ cursor: [] }, "cursor"],
    [{ scope: undefined }, "scope"],
    [{ scope: {} }, "scope"],
    [{ scope: { runId: "r", prefix: "" } }, "scope"],
    [{ scope: { run: "r" } }, "scope.run"],
    [{ scope: { runId: undefined } }],
    [{ scope: { prefix: undefined } }],
    [{ scope: { runId: "\ud83d" } }, "scope.runId"],
    [{ cursors: [{ runId: "r", after: 3 }] }, "cursors.0.after"],
    [{ cursors: [{ runId: "r", afterSeq: 1 }, { runId: "r", afterSeq: 2 }] }, "cursors"],
    [{ cursors: [{ runId: "other", afterSeq: 1 }] }, "cursors"],
    [{ cursors: [{ runId: "r", afterSeq: 1.5 }] }],
    [{ credit: 0 }, "credit"],
    [{ apply: null }, "apply"],
  ]) {
    const subscribe = () => client.subscribe({ scope: { runId: "r" }, ...options })
    assert.throws(subscribe, refusal("invalid_request", path && { path }), JSON.stringify(options))
  }
})
