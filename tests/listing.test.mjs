// Listing runs, and the hints that keep a listing live.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { limits, log, logs, range } from "./support/http.mjs"
import { startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"

const server = await startServer({ after })
const list = (query, from = server) => from.ok("GET", `/v1/runs?${new URLSearchParams(query)}`)
const changes = (query, from = server) => from.ok("GET", `/v1/changes?${new URLSearchParams(query)}`)
const ids = ({ runs }) => runs.map((run) => run.runId)

async function listPages(query) {
  const pages = [await list(query)]
  while (pages.at(-1).next !== undefined) pages.push(await list({ ...query, after: pages.at(-1).next }))
  return pages.map(ids)
}

async function appendLater(runId) {
  const now = Date.now()
  await until(() => Date.now() > now)
  await server.append(runId, log(0))
}

test("a listed run shows its head, and the times of its first and last entries", async () => {
  await server.append("shape", logs(2))
  await appendLater("shape")
  const [createdAtMs, , updatedAtMs] = (await server.entries("shape")).map((entry) => entry.emittedAtMs)
  assert.deepEqual(await list({ prefix: "shape" }), {
    runs: [{ runId: "shape", headSeq: 2, generation: 0, closed: false, createdAtMs, updatedAtMs }],
  })
})

test("ids sort by their UTF-8 bytes, and next is there only while more follow", async () => {
  const sorted = ["B", "a", "a b", "a/b", "é", "\uFFFD", "🙂", "🙂🙂"].map((id) => `sort/${id}`)
  for (const runId of [...sorted.toReversed(), "sort", "sort0"]) await server.append(runId, log(0))
  assert.deepEqual(await listPages({ prefix: "sort/" }), [sorted])
  assert.deepEqual(await listPages({ prefix: "sort/", order: "id", limit: 4 }), [sorted.slice(0, 4), sorted.slice(4)])
})

test("newest lists from the last created, and a later append does not move a run", async () => {
  for (const runId of ["new/b", "new/c", "newer", "new/a", "new/b"]) await appendLater(runId)
  assert.deepEqual(await listPages({ prefix: "new/", order: "newest", limit: 2 }), [["new/a", "new/c"], ["new/b"]])
})

test("runs created together are each listed once in either order, 256 to a page", async (t) => {
  const socket = await connectSocket(t, server)
  const all = range(300).map((n) => `burst/${n}`)
  await Promise.all(all.map((runId) => socket.call("append", { runId }, log(0))))
  for (const order of ["id", "newest"]) {
    const pages = await listPages({ prefix: "burst/", order })
    assert.deepEqual([pages[0].length, pages.flat().toSorted()], [256, all.toSorted()])
  }
})

test("status and health are each the latest that a control entry gave, also after a restart", async (t) => {
  const own = await startServer(t)
  const control = (payload) => ({ eventType: "control.state", payload })
  const shown = async () => (await list({}, own)).runs.map(({ status, health }) => [status, health])[0]
  for (const [entries, wanted] of [
    [log({ status: "not control" }), [undefined, undefined]],
    [control({ status: "running" }), ["running", undefined]],
    [control({ health: "stuck" }), ["running", "stuck"]],
    [[control({ status: "paused" }), control({ status: "done" }), control("text")], ["done", "stuck"]],
    [[{ eventType: "controller", payload: { status: "no" } }, control({ inner: { status: "no" } })], ["done", "stuck"]],
  ]) {
    await own.append("job", entries)
    assert.deepEqual(await shown(), wanted)
  }
  await own.kill()
  await own.start()
  assert.deepEqual(await shown(), ["done", "stuck"])
})

test("changes name each changed run under the prefix once, as it is now", async () => {
  const first = await changes({ prefix: "live/" })
  assert.deepEqual([first.relist, first.runs], [true, []])
  for (const runId of ["live/a", "live/b", "live/a", "lively"]) await server.append(runId, log(0))
  const second = await changes({ prefix: "live/", after: first.next })
  assert.equal(second.relist, false)
  assert.deepEqual(new Set(second.runs), new Set((await list({ prefix: "live/" })).runs))
  const third = await changes({ prefix: "live/", after: second.next, waitMs: 50 })
  assert.deepEqual([third.relist, third.runs], [false, []])
})

test("a wait for changes ends with the next one", async (t) => {
  const socket = await connectSocket(t, server)
  const { next } = await changes({ prefix: "wait/" })
  const waiting = socket.call("runChanges", { prefix: "wait/", after: next, waitMs: 30_000 })
  await socket.call("append", { runId: "waiting" }, log(0))
  await server.append("wait/1", log(0))
  assert.deepEqual(ids((await waiting).result), ["wait/1"])
})

test("when it cannot say what changed, for too many changes or a restart, the server asks for a new listing", async (t) => {
  const small = await startServer(t, { config: limits({ page_entries: 2, default_page_entries: 2, scope_runs: 2 }) })
  const { next } = await changes({}, small)
  for (const n of range(3)) await small.append(`run-${n}`, log(0))
  const flooded = await changes({ after: next }, small)
  assert.equal(flooded.relist, true)
  await small.append("run-0", log(0))
  assert.deepEqual(ids(await changes({ after: flooded.next }, small)), ["run-0"])
  await small.kill()
  await small.start()
  assert.equal((await changes({ after: flooded.next }, small)).relist, true)
})
