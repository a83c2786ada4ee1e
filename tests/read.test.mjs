// Reading pages: cursors, limits, waiting, fairness and filters.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { MIB, assertRefused, entryOfBytes, limits, log, logs, range, readPage, readPages, seqs } from "./support/http.mjs"
import { runPath, startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"
import { openEvents } from "./support/sse.mjs"

const server = await startServer({ after })
const get = (runId, query) => server.ok("GET", runPath(runId, "entries", query))
const runIds = (entries) => entries.map((entry) => entry.runId)
const entriesOf = (pages) => pages.flatMap((page) => page.entries)

test("a run that does not exist reads as empty, and reading does not create it", async () => {
  const cursors = [{ runId: "absent", afterSeq: -1, generation: 0 }]
  assert.deepEqual(await get("absent"), { entries: [], cursors, done: true, exists: false })
  assert.deepEqual(await readPage(server, { runId: "absent" }), { entries: [], cursors, done: true, exists: false })
  assert.deepEqual((await server.ok("GET", "/v1/runs?prefix=absent")).runs, [])
})

test("a page holds 256 entries unless asked, and is done only at the tail", async () => {
  await server.append("long", logs(1500))
  for (const [query, from, count, done] of [
    [{}, 0, 256, false],
    [{ afterSeq: -1, limit: 1 }, 0, 1, false],
    [{ afterSeq: 9, limit: 1024 }, 10, 1024, false],
    [{ afterSeq: 1489, limit: 9 }, 1490, 9, false],
    [{ afterSeq: 1489, limit: 10 }, 1490, 10, true],
  ]) {
    const page = await get("long", query)
    assert.deepEqual([seqs(page.entries), page.done, page.exists], [range(count, from), done, true])
    const { seq, emittedAtMs } = page.entries.at(-1)
    assert.deepEqual(page.cursors, [{ runId: "long", afterSeq: seq, generation: 0, atMs: emittedAtMs }])
  }
})

test("a cursor at the tail comes back whole, however little of it was sent", async () => {
  await server.append("tail", logs(3))
  const { cursors } = await get("tail")
  assert.deepEqual(await get("tail", { afterSeq: 2 }), { entries: [], cursors, done: true, exists: true })
})

test("a cursor from another history is refused, not served from the wrong place", async () => {
  await server.append("history", logs(3))
  const [{ atMs }] = (await get("history")).cursors
  for (const query of [{ afterSeq: 1, generation: 1 }, { afterSeq: 1, atMs: atMs - 1 }, { afterSeq: 3, generation: 0 }]) {
    assertRefused(await server.request("GET", runPath("history", "entries", query)), "lineage_changed")
  }
})

test("pages stop at 2 MiB, and the largest entry fits one beside the longest ids", async () => {
  const id = '"'.repeat(256)
  for (const sourceSeq of range(3)) await server.append(id, entryOfBytes(MIB), { sourceId: id, sourceSeq })
  await server.append(id, `[${range(30).map(() => entryOfBytes(100_000))}]`)
  const pages = await readPages(server, { runId: id })
  assert.deepEqual(seqs(entriesOf(pages)), range(33))
  for (const page of pages) assert.ok(JSON.stringify(page).length <= 2 * MIB)
  assert.deepEqual(seqs((await readPage(server, { runId: id }, { maxBytes: 100 })).entries), [0])
})

test("a waiting read returns when its run is created, and a prefix waits for runs yet to come", async (t) => {
  const socket = await connectSocket(t, server)
  const waiting = [
    socket.call("readRun", { runId: "later/1", waitMs: 30_000 }),
    socket.call("read", {}, { protocolVersion: 1, scope: { prefix: "later/" }, waitMs: 30_000 }),
    socket.call("readRun", { runId: "later/1", waitMs: 30_000, types: "log" }),
  ]
  await socket.call("append", { runId: "later" }, log("elsewhere"))
  await server.append("later/1", log("here"))
  for (const { result } of await Promise.all(waiting)) assert.deepEqual(result.entries.map((entry) => entry.payload), ["here"])
})

test("a read with nothing to return is held for waitMs, and then is empty and done", async () => {
  const began = performance.now()
  const { entries, done } = await get("quiet", { waitMs: 300 })
  assert.ok(performance.now() - began >= 290)
  assert.deepEqual([entries, done], [[], true])
})

test("a prefix is plain text, and each run under it goes on from its own cursor", async () => {
  for (const runId of ["p%_", "p%_/1", "p%_\u{10FFFF}", "p%", "pab", "P%_", "p%`"]) await server.append(runId, logs(2))
  const page = await readPage(server, { prefix: "p%_" }, { cursors: [{ runId: "p%_", afterSeq: 1 }, { runId: "p%_/1", afterSeq: 0 }] })
  const read = page.entries.map((entry) => `${entry.runId} ${entry.seq}`)
  assert.deepEqual(read.toSorted(), ["p%_/1 1", "p%_\u{10FFFF} 0", "p%_\u{10FFFF} 1"])
  assert.deepEqual([page.cursors.map((cursor) => cursor.afterSeq), page.done], [[1, 1, 1], true])
})

test("a run with a long backlog leaves its neighbours their share of a page", async () => {
  await server.append("fair/a", logs(1000))
  for (const runId of ["fair/b", "fair/c"]) await server.append(runId, logs(2))
  const scope = { prefix: "fair/" }
  assert.deepEqual(runIds((await readPage(server, scope, { limit: 3 })).entries).toSorted(), ["fair/a", "fair/b", "fair/c"])
  const page = await readPage(server, scope, { limit: 20 })
  assert.deepEqual([page.cursors.map((cursor) => cursor.afterSeq), page.done], [[15, 1, 1], false])
})

test("a run of large entries leaves its neighbour a share of the bytes", async () => {
  await server.append("bytes/a", `[${range(6).map(() => entryOfBytes(600_000))}]`)
  await server.append("bytes/b", log(0))
  assert.ok(runIds((await readPage(server, { prefix: "bytes/" })).entries).includes("bytes/b"))
})

test("where runs outnumber a page's slots the turn rotates, even while the first run keeps growing", async () => {
  const ids = range(9).map((n) => `turn/${n}`)
  await Promise.all(ids.map((runId) => server.append(runId, logs(20))))
  let cursors = []
  for (const round of range(3)) {
    const served = []
    while (served.length < ids.length) {
      await server.append(ids[0], logs(10))
      const page = await readPage(server, { prefix: "turn/" }, { cursors, limit: 3 })
      served.push(...runIds(page.entries))
      cursors = page.cursors
    }
    assert.deepEqual(served.toSorted(), ids, `round ${round}`)
  }
})

test("a run that is far ahead of a new neighbour still gets its turn", async () => {
  await server.append("ahead/old", logs(200))
  await server.append("ahead/young", logs(200))
  let cursors = [{ runId: "ahead/old", afterSeq: 150 }]
  const served = []
  while (served.length < 4) {
    const page = await readPage(server, { prefix: "ahead/" }, { cursors, limit: 1 })
    served.push(...runIds(page.entries))
    cursors = page.cursors
  }
  assert.deepEqual(new Set(served), new Set(["ahead/old", "ahead/young"]))
})

for (const [types, wanted] of [
  ["log", [3]],
  ["agent", [0]],
  ["agent.*", [1, 2]],
  ["agent.tool.*,log", [2, 3]],
  ["agent.*,agent.text", [1, 2]],
  ["Log", []],
]) {
  test(`types=${types} passes entries [${wanted}] on every transport, and cursors cover the rest`, async (t) => {
    const runId = `types ${types}`
    const written = ["agent", "agent.text", "agent.tool.call", "log", "agents.x", "logs"]
    await server.append(runId, written.map((eventType) => ({ eventType })))
    const subscription = await (await connectSocket(t, server)).replay({ scope: { runId }, types })
    const pages = [await get(runId, { types }), await readPage(server, { runId }, { types: types.split(",") })]
    for (const { entries } of [subscription, ...pages]) assert.deepEqual(seqs(entries), wanted)
    for (const { cursors, done } of pages) assert.deepEqual([cursors[0].afterSeq, done], [5, true])
    assert.equal(subscription.frames.at(-1).cursor.afterSeq, 5)

    const stream = await openEvents(t, server, runId, { query: { types: `${types},end` } })
    await server.append(runId, { eventType: "end" })
    await until(() => stream.entries.at(-1)?.seq === 6)
    assert.deepEqual(seqs(stream.entries), [...wanted, 6])
  })
}

test("a filter that matches little scans a bounded amount for each page, and still arrives", async (t) => {
  const small = await startServer(t, { config: limits({ scan_bytes: 100_000 }) })
  await small.append("hay", [...range(2000).map(() => log("x".repeat(1000))), { eventType: "needle" }])
  const pages = await readPages(small, { runId: "hay" }, { types: "needle" })
  assert.deepEqual([pages[0].entries, pages[0].done], [[], false])
  assert.ok(pages[0].cursors[0].afterSeq < 1000)
  assert.deepEqual(seqs(entriesOf(pages)), [2000])
})

test("a scope holds scope_runs runs, and one more refuses it, also in mid-stream", async (t) => {
  const small = await startServer(t, { config: limits({ scope_runs: 3 }) })
  for (const n of range(3)) await small.append(`many/${n}`, log(n))
  const scope = { prefix: "many/" }
  assert.equal((await readPage(small, scope)).entries.length, 3)
  const subscription = await (await connectSocket(t, small)).replay({ scope })
  assert.equal(subscription.error, undefined)
  await small.append("many/3", log(3))
  assert.equal((await until(() => subscription.error)).code, "invalid_request")
  assertRefused(await small.request("POST", "/v1/sync/read", { body: { protocolVersion: 1, scope } }), "invalid_request")
  assert.equal((await small.ok("GET", "/v1/runs?prefix=many/")).runs.length, 4)
})
