// The typed methods that read, list and share, and the listing that stays live.

import assert from "node:assert/strict"
import { getEventListeners } from "node:events"
import { after, test } from "node:test"
import { isDeepStrictEqual } from "node:util"
import { connect } from "wakeline"
import { newRun, numbered, open, overBoth, payloads, places, range, recording, refusal, transportOf } from "./support/client.mjs"
import { startServer, until } from "./support/server.mjs"

const server = await startServer({ after })
const ids = ({ runs }) => runs.map((run) => run.runId)

async function listAll(client, options) {
  const runs = []
  for (let page; !page || page.next; runs.push(...page.runs)) page = await client.runs.list({ ...options, after: page?.next })
  return runs
}

overBoth((kind) => {
  test("readRun and read page through a run whose id needs escaping", async (t) => {
    const [client, runId] = [await open(t, server, kind), `${newRun()}/a b%2F?#+&é😀`]
    assert.equal((await client.readRun(runId)).exists, false)
    await client.append(runId, [...numbered(3), { eventType: "x.y" }, { eventType: "z" }])
    const first = await client.readRun(runId, { afterSeq: 0, limit: 2 })
    assert.deepEqual([payloads(first.entries), first.done, places(first.cursors)], [[1, 2], false, { [runId]: 2 }])
    const rest = await client.read({ scope: { prefix: runId }, cursors: first.cursors })
    assert.deepEqual([rest.entries, rest.done], [(await server.entries(runId)).slice(3), true])
    assert.deepEqual((await client.readRun(runId, { types: ["x.*", "z"] })).entries, rest.entries)
    await assert.rejects(client.readRun(runId, { after: 2 }), refusal("invalid_request"))
    await assert.rejects(client.read({ scope: { runId }, cursor: [] }), refusal("invalid_request"))
  })

  test("a read with waitMs is held until something commits, or its signal gives up", async (t) => {
    const [client, runId, controller] = [await open(t, server, kind), newRun(), new AbortController()]
    const [held, dropped] = [undefined, controller.signal].map((signal) => client.readRun(runId, { waitMs: 30_000, signal }))
    await client.info()
    controller.abort("enough")
    await assert.rejects(dropped, (reason) => reason === "enough")
    await assert.rejects(client.append(runId, numbered(1, 9), { signal: controller.signal }), (reason) => reason === "enough")
    await client.append(runId, numbered(1))
    assert.deepEqual(payloads((await held).entries), [0])
    assert.deepEqual(getEventListeners(controller.signal, "abort"), [])
  })

  test("mint makes a narrower capability, info describes it, and revoke ends it", async (t) => {
    const [owner, runId] = [await open(t, server, kind), newRun()]
    const { capability, capabilityId, expiresAtMs } = await owner.mint({ access: "read", ttlMs: 600_000, runId, actor: "viewer" })
    const guest = await open(t, server, kind, { capability })
    const { limits, nowMs: _, ...claims } = await guest.info()
    assert.deepEqual(claims, { workspace: "default", access: "read", runId, actor: "viewer", capabilityId, expiresAtMs })
    assert.equal(limits.pageEntries, 1024)
    const subscription = guest.subscribe({ scope: { runId }, apply() {} })
    const ended = assert.rejects(subscription.finished, refusal("unauthorized"))
    await subscription.caughtUp
    assert.deepEqual(await owner.revoke(capabilityId), { revoked: true })
    await ended
    await assert.rejects(owner.mint({ access: "read", ttlMs: 1000, runId: undefined }), refusal("invalid_request", { path: "runId" }))
  })

  test("runs.list pages in either order, and runs.changes tells what moved since", async (t) => {
    const [client, prefix] = [await open(t, server, kind), newRun()]
    for (const leaf of "bca") await client.append(prefix + leaf, numbered(1))
    const leaves = async (order) => (await listAll(client, { prefix, order, limit: 2 })).map((run) => run.runId.at(-1)).join("")
    assert.deepEqual([await leaves("id"), await leaves("newest")], ["abc", "acb"])
    const { next, relist } = await client.runs.changes({ prefix })
    await client.append(`${prefix}c`, numbered(1))
    assert.deepEqual([relist, ids(await client.runs.changes({ prefix, after: next, waitMs: 10_000 }))], [true, [`${prefix}c`]])
  })

  test("runs.watch follows status, new runs and their order, without reading an entry", async (t) => {
    const [transport, prefix, snapshots] = [recording(transportOf(kind)), newRun(), []]
    const client = await open(t, server, kind, { transport })
    await server.append(`${prefix}😀`, numbered(1))
    const all = client.runs.watch({ prefix }, (snapshot) => snapshots.push(snapshot))
    const newest = client.runs.watch({ prefix, order: "newest", limit: 2 })
    await until(() => all.current.loaded && newest.current.loaded)
    for (const runId of [newRun(), `${prefix}～`, `${prefix}a`]) await server.append(runId, { eventType: "n", payload: "x".repeat(1e5) })
    await server.append(`${prefix}😀`, { eventType: "control.state", payload: { status: "failed" } })
    await until(() => all.current.runs.at(-1).status === "failed" && ids(newest.current).includes(`${prefix}a`))
    assert.deepEqual(all.current.runs, (await client.runs.list({ prefix })).runs)
    assert.deepEqual(ids(newest.current).toSorted(), [`${prefix}a`, `${prefix}～`])
    assert.deepEqual([snapshots[0], snapshots.at(-1)], [{ runs: [], loaded: false }, all.current])
    assert.ok(transport.received < 1e5)
  })

  test("a watch that is closed or aborted stands still, and one that is refused says why", async (t) => {
    const [client, prefix, controller] = [await open(t, server, kind), newRun(), new AbortController()]
    const [closed, aborted, live] = [{}, { signal: controller.signal }, {}].map((options) => client.runs.watch({ prefix, ...options }))
    await until(() => closed.current.loaded && aborted.current.loaded)
    closed.close()
    controller.abort()
    await client.append(prefix, numbered(1))
    await until(() => live.current.runs.length === 1)
    for (const watch of [closed, aborted]) assert.deepEqual(watch.current, { runs: [], loaded: true })
    const guest = await open(t, server, kind, { capability: await server.mint("--access", "read", "--run", prefix) })
    const refused = guest.runs.watch({ prefix: "elsewhere" })
    refusal("unauthorized")(await until(() => refused.current.error))
  })
})

test("runs.watch keeps more runs than a scope may hold equal to the list, across a restart", async (t) => {
  const own = await startServer(t)
  const clients = [await open(t, own, "websocket"), await open(t, own, "polling")]
  const create = (count, from) => Promise.all(range(count, from).map((index) => clients[0].append(`job-${index}`, numbered(1))))
  await create(3000)
  const watches = clients.map((client) => client.runs.watch())
  async function settled(count) {
    const truth = await listAll(clients[0], { limit: 1024 })
    assert.equal(truth.length, count)
    await until(() => watches.every(({ current }) => isDeepStrictEqual(current, { runs: truth, loaded: true })), `${count} runs`)
  }
  await settled(3000)
  await create(7500, 2800)
  await settled(10_300)
  await own.kill()
  await own.start()
  await own.append("job-7", numbered(1))
  await own.append("late", numbered(1))
  await settled(10_301)
})

test("eventsUrl names the cookie and the cursor, never the capability", async (t) => {
  const client = await open(t, server, "polling")
  const url = new URL(await client.eventsUrl("a/b", { afterSeq: 3, types: ["x", "y.*"], atMs: undefined }))
  assert.equal(url.pathname, "/v1/runs/a%2Fb/events")
  assert.deepEqual(Object.fromEntries(url.searchParams), { afterSeq: "3", types: "x,y.*", ...(await client.cookie()) })
  assert.ok(!url.href.includes(server.capability))
  await assert.rejects(client.eventsUrl("a", { after: 3 }), refusal("invalid_request", { path: "after" }))
  await assert.rejects((await open(t, server, "polling", { capability: "bad" })).cookie(), refusal("unauthorized"))
})

test("connect takes a URL object or a trailing slash, and refuses a mistake by name", async (t) => {
  for (const url of [new URL(server.url), `${server.url}/`]) {
    const client = await open(t, { url, capability: `${server.capability}\n` }, "polling", { transport: "polling" })
    assert.equal((await client.info()).access, "write")
  }
  for (const options of [{ url: undefined }, { url: "127.0.0.1:7420" }, { capability: undefined }, { token: "t" }, { transport: "ws" }]) {
    const connecting = connect({ url: server.url, capability: server.capability, ...options })
    await assert.rejects(connecting, refusal("invalid_request", { path: Object.keys(options)[0] }))
  }
})
