// One run's routes by name, for tests of its life and history.

import assert from "node:assert/strict"
import { assertRefused, log, range } from "./http.mjs"
import { runPath, until } from "./server.mjs"
import { connectSocket } from "./socket.mjs"
import { openEvents } from "./sse.mjs"

export const HOUR_MS = 3_600_000

export const payloads = (entries) => entries.map((entry) => entry.payload)
export const control = (payload) => ({ eventType: "control.status", payload })

/** Entries whose payloads count up from `from`, with a label in front if one is given. */
export const numbered = (count, from = 0, label) => range(count, from).map((index) => log(label ? `${label} ${index}` : index))

function routes(send) {
  return {
    append: (body, query) => send("POST", "entries", query, body),
    read: (query) => send("GET", "entries", query),
    close: (status = "succeeded", query, fields) => send("POST", "close", query, { status, ...fields }),
    lease: (fence, fields, query) => send("PUT", "lease", query, { fence, ttlMs: HOUR_MS, ...fields }),
    release: (query) => send("DELETE", "lease", query),
    putSnapshot: (seq, { projection = "view", ...fields } = {}, query) =>
      send("PUT", `snapshots/${encodeURIComponent(projection)}`, query, { projectionVersion: 1, seq, state: seq, ...fields }),
    snapshot: ({ projection = "view", ...query } = {}) =>
      send("GET", `snapshots/${encodeURIComponent(projection)}`, { projectionVersion: 1, ...query }),
    deleteSnapshot: ({ projection = "view", ...query } = {}) =>
      send("DELETE", `snapshots/${encodeURIComponent(projection)}`, { projectionVersion: 1, ...query }),
    putCheckpoint: (seq, fields, query) => send("PUT", "checkpoint", query, { seq, state: seq, ...fields }),
    checkpoint: () => send("GET", "checkpoint"),
    deleteCheckpoint: (query) => send("DELETE", "checkpoint", query),
    compact: (throughSeq, query) => send("POST", "compact", query, { throughSeq }),
    rewind: (afterSeq, generation) => send("POST", "rewind", generation === undefined ? {} : { generation }, { afterSeq }),
    delete: (query) => send("DELETE", "", query),
  }
}

/** A cursor as a query. */
export const position = (cursor) => Object.fromEntries(Object.entries(cursor).filter(([name]) => name !== "runId"))

/** Each route must succeed and gives its JSON; under `try` it gives the response, whatever that is. */
export function runOn(server, runId) {
  const through = (how) => routes((method, leaf, query, body) => server[how](method, runPath(runId, leaf, query), { body }))
  const run = {
    ...through("ok"),
    try: through("request"),
    server,
    id: runId,
    entries: () => server.entries(runId),
    async info() {
      const listing = await server.ok("GET", `/v1/runs?prefix=${encodeURIComponent(runId)}`)
      return listing.runs.find((row) => row.runId === runId)
    },
    cursorAt: async (seq) => (await run.read({ beforeSeq: seq + 1, limit: 1 })).cursors[0],
    async snapshotAndCompact(seq) {
      await run.putSnapshot(seq)
      return run.compact(seq)
    },
  }
  return run
}

let runs = 0

/** A run that no other test uses, with `count` numbered entries from one append. */
export async function newRun(server, count = 0, prefix = "run/") {
  const run = runOn(server, `${prefix}${String(runs++).padStart(4, "0")}`)
  if (count > 0) await run.append(numbered(count))
  return run
}

/** Pages backwards to the floor, and returns the entries oldest first. */
export async function readBackwards(run, query) {
  const entries = []
  for (let from = { last: query.limit }; from; ) {
    const page = await run.read({ ...query, ...from })
    entries.unshift(...page.entries)
    assert.ok(!(page.beforeSeq >= from.beforeSeq), "each page leads further back")
    from = page.beforeSeq === undefined ? undefined : { beforeSeq: page.beforeSeq }
  }
  return entries
}

/** Pages forwards from the floor. */
export async function readForwards(run, query) {
  const pages = [await run.read({ ...query, from: "earliest" })]
  while (!pages.at(-1).done) pages.push(await run.read({ ...query, ...position(pages.at(-1).cursors[0]) }))
  return pages.flatMap((page) => page.entries)
}

/** Checks that every way to read refuses a cursor alike, before any entry. Returns the error. */
export async function assertCursorRefused(t, run, cursor, code) {
  const { server, id: runId } = run
  const [scope, cursors] = [{ runId }, [{ ...cursor, runId }]]
  const error = assertRefused(await run.try.read(position(cursor)), code)
  const page = await server.request("POST", "/v1/sync/read", { body: { protocolVersion: 1, scope, cursors } })
  assert.deepEqual(assertRefused(page, code), error)
  const stream = await openEvents(t, server, runId, { query: position(cursor) })
  await until(() => stream.isClosed, "the stream to end")
  const subscription = await (await connectSocket(t, server)).replay({ scope, cursors })
  for (const follower of [stream, subscription]) assert.deepEqual([follower.entries, follower.error], [[], error])
  return error
}

/** Checks that a cursor is told to go back to `afterSeq`, in `generation`. */
export async function assertSentBack(t, run, cursor, generation, afterSeq) {
  const error = await assertCursorRefused(t, run, cursor, "lineage_changed")
  assert.deepEqual(error.rewind, { runId: run.id, generation, afterSeq })
  return error
}
