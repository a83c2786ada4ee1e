// Server-Sent Events, as a plain EventSource needs them.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { limits, log, logs, range, seqs } from "./support/http.mjs"
import { startServer, until } from "./support/server.mjs"
import { openEvents } from "./support/sse.mjs"

const server = await startServer({ after }, { config: limits({ heartbeat_ms: 600_000, silence_ms: 1_200_000 }) })

async function replay(t, runId, lastSeq, options) {
  const stream = await openEvents(t, server, runId, options)
  await until(() => stream.entries.at(-1)?.seq === lastSeq)
  return stream
}

test("an early viewer gets the headers at once, then an unnamed event for each entry", { timeout: 20_000 }, async (t) => {
  const stream = await openEvents(t, server, "early")
  assert.deepEqual([stream.status, stream.headers["content-type"]], [200, "text/event-stream"])
  assert.match(stream.headers["cache-control"], /no-store|no-cache/)
  await server.append("early", [log("two\n\nlines"), log("data: x")])
  await server.append("early", log(2))
  await until(() => stream.entries.length === 3)
  assert.deepEqual(stream.entries, await server.entries("early"))
  for (const event of stream.events) assert.deepEqual(Object.keys(event).toSorted(), ["data", "id"])
})

test("a stream starts after the query's cursor, unless Last-Event-ID names any other event", async (t) => {
  await server.append("resume 日本", logs(5))
  const { events, entries } = await replay(t, "resume 日本", 4)
  const query = { afterSeq: 2, generation: 0, atMs: entries[2].emittedAtMs }
  assert.deepEqual(seqs((await replay(t, "resume 日本", 4, { query })).entries), [3, 4])
  await server.append("resume 日本", log(5))
  for (const [seq, { id }] of events.slice(0, 5).entries()) {
    const resumed = await replay(t, "resume 日本", 5, { query, headers: { "last-event-id": id } })
    assert.deepEqual(seqs(resumed.entries), range(5 - seq, seq + 1))
  }
})

test("an id from before a crash resumes after it", async (t) => {
  const own = await startServer(t)
  await own.append("run", logs(3))
  const before = await openEvents(t, own, "run")
  await until(() => before.entries.length === 3)
  await own.kill()
  await own.start()
  await own.append("run", log(3))
  const resumed = await openEvents(t, own, "run", { headers: { "last-event-id": before.lastEventId } })
  await until(() => resumed.entries.length > 0)
  assert.deepEqual(seqs(resumed.entries), [3])
})

test("an idle stream carries comments, and outlasts the limits on silence", async (t) => {
  const own = await startServer(t, { config: limits({ heartbeat_ms: 50, silence_ms: 500 }) })
  const stream = await openEvents(t, own, "idle")
  await until(() => stream.comments > 15)
  assert.deepEqual([stream.events, stream.isClosed], [[], false])
})

for (const [what, options, code, path] of [
  ["an unknown parameter", { query: { afterseq: 1 } }, "invalid_request", "afterseq"],
  ["a cursor that is no number", { query: { afterSeq: "x" } }, "invalid_request", "afterSeq"],
  ["an id that the server never sent", { headers: { "last-event-id": "nonsense" } }, "invalid_request", "Last-Event-ID"],
  ["a cursor of another generation", { query: { afterSeq: 0, generation: 3 } }, "lineage_changed"],
  ["a cursor beyond the head", { query: { afterSeq: 999, generation: 0 } }, "lineage_changed"],
]) {
  test(`${what} gets status 200 and an event named refused`, async (t) => {
    await server.append("refusals", log(0))
    const stream = await openEvents(t, server, "refusals", options)
    await until(() => stream.isClosed)
    assert.deepEqual([stream.status, stream.events.map(({ event }) => event), stream.error.code], [200, ["refused"], code])
    if (path) assert.equal(stream.error.path, path)
  })
}
