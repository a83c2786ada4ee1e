// The WebSocket: opening and renewing, frames and credit, calls, and staying alive.

import assert from "node:assert/strict"
import { once } from "node:events"
import { after, test } from "node:test"
import { MIB, entryOfBytes, limits, log, logs, range, seqs } from "./support/http.mjs"
import { startServer, until } from "./support/server.mjs"
import { connectSocket, openSocket } from "./support/socket.mjs"

const server = await startServer({ after })

/** Gives the connection's subscriptions time to send whatever they would: a whole replay passes them. */
async function settle(socket) {
  const { result } = await socket.call("append", { runId: "settle" }, logs(5))
  await socket.replay({ scope: { runId: "settle" }, cursors: [{ runId: "settle", afterSeq: result.firstSeq }], limit: 1 })
}

test("hello is answered with the fields of /v1/info, and messages may follow it without waiting", async (t) => {
  const socket = await openSocket(t, server)
  const [{ type: _type, text: _text, ...ready }, reply] = await Promise.all([socket.hello(server.capability), socket.call("info")])
  const info = await server.ok("GET", "/v1/info")
  for (const answer of [ready, reply.result]) assert.deepEqual({ ...answer, nowMs: 0 }, { ...info, nowMs: 0 })
})

test("a connection that begins with anything but a good hello is refused", async (t) => {
  const [hasty, newer] = [await openSocket(t, server), await openSocket(t, server)]
  assert.equal((await hasty.call("info")).error.code, "unauthorized")
  assert.equal((await newer.hello(server.capability, 2)).error.code, "protocol_violation")
  await newer.ending()
})

test("frames tile the run, each with its interval, its cursor and an entry on each line, and replay turns into live", async (t) => {
  await server.append("tiles", logs(25))
  const socket = await connectSocket(t, server)
  const subscription = await socket.replay({ scope: { runId: "tiles" }, cursors: [{ runId: "tiles", afterSeq: 2 }], limit: 10 })
  assert.equal(subscription.entries.length, 22)
  await server.append("tiles", logs(15))
  await until(() => subscription.entries.length >= 37)
  assert.deepEqual(subscription.entries, (await server.entries("tiles")).slice(3))
  for (const { fromSeq, toSeq, cursor, entries, text } of subscription.frames) {
    assert.ok(entries.length <= 10)
    assert.deepEqual(seqs(entries), range(toSeq - fromSeq + 1, fromSeq))
    assert.deepEqual(cursor, { runId: "tiles", afterSeq: toSeq, generation: 0, atMs: entries.at(-1).emittedAtMs })
    assert.deepEqual(text.split("\n").slice(1, -1).map((line) => JSON.parse(line.replace(/,$/, ""))), entries)
  }
  await settle(socket)
  assert.equal(subscription.caughtUp, 1)
})

test("filtered frames leave no gap between their intervals", async (t) => {
  await server.append("sparse", range(100).map((n) => ({ eventType: n % 30 === 5 ? "rare" : "common" })))
  const { frames, entries } = await (await connectSocket(t, server)).replay({ scope: { runId: "sparse" }, types: ["rare"], limit: 1 })
  assert.deepEqual(seqs(entries), [5, 35, 65, 95])
  assert.deepEqual([...frames.map((frame) => frame.fromSeq), 100], [0, ...frames.map((frame) => frame.toSeq + 1)])
})

test("a frame holds at most 2 MiB or maxBytes, and a larger entry travels alone", async (t) => {
  await server.append("sized", `[${[MIB, ...Array(40).fill(100_000)].map(entryOfBytes)}]`)
  const socket = await connectSocket(t, server)
  for (const [maxBytes, most] of [[undefined, 2 * MIB], [250_000, 250_000]]) {
    const { frames, entries } = await socket.replay({ scope: { runId: "sized" }, maxBytes })
    assert.deepEqual(seqs(entries), range(41))
    for (const frame of frames) assert.ok(frame.text.length <= most || frame.entries.length === 1)
  }
})

for (const [credit, wanted] of [[2, 2], [undefined, 256]]) {
  test(`with ${credit ?? "the default"} credit ${wanted} frames arrive, then one for each that is returned`, async (t) => {
    const runId = `credit ${credit}`
    await server.append(runId, logs(300))
    const socket = await connectSocket(t, server)
    const subscription = socket.subscribe({ scope: { runId }, limit: 1, credit }, { stalled: true })
    for (const count of [wanted, wanted + 1, wanted + 2]) {
      await until(() => subscription.frames.length >= count)
      await settle(socket)
      assert.deepEqual([subscription.frames.length, subscription.caughtUp], [count, 0])
      subscription.credit(1)
    }
  })
}

test("credit for frames that were never sent does not widen the window", async (t) => {
  await server.append("greedy", logs(50))
  const socket = await connectSocket(t, server)
  const subscription = socket.subscribe({ scope: { runId: "greedy" }, limit: 1, credit: 2 }, { stalled: true })
  await until(() => subscription.frames.length === 2)
  subscription.credit(1000)
  await settle(socket)
  assert.equal(subscription.frames.length, 4)
})

test("the runs under a prefix take turns, and one created later joins in ahead of the backlog", async (t) => {
  for (const runId of ["turns/a", "turns/b", "turns/c"]) await server.append(runId, logs(100))
  const socket = await connectSocket(t, server)
  const subscription = socket.subscribe({ scope: { prefix: "turns/" }, limit: 5, credit: 6 }, { stalled: true })
  await until(() => subscription.frames.length === 6)
  await server.append("turns/d", log(0))
  await server.append("turnstile", log(0))
  subscription.resume()
  await until(() => subscription.caughtUp)
  const turns = subscription.frames.map((frame) => frame.cursor.runId)
  assert.deepEqual([new Set(turns.slice(0, 3)).size, new Set(turns.slice(3, 6)).size], [3, 3])
  assert.ok(turns.slice(6, 14).includes("turns/d"), String(turns))
  assert.equal(subscription.entries.length, 301)
  for (const { cursor, entries } of subscription.frames) assert.ok(entries.every((entry) => entry.runId === cursor.runId))
})

test("unsubscribing stops one subscription and leaves its twin", async (t) => {
  const socket = await connectSocket(t, server)
  const [gone, kept] = [await socket.replay({ scope: { runId: "twins" } }), await socket.replay({ scope: { runId: "twins" } })]
  socket.send({ type: "unsubscribe", id: gone.id })
  await socket.call("append", { runId: "twins" }, log(0))
  await settle(socket)
  assert.deepEqual([gone.entries.length, kept.entries.length], [0, 1])
})

for (const [what, fields, code] of [
  ["a credit of 0", { credit: 0 }, "invalid_request"],
  ["a credit of 4,096", { credit: 4096 }],
  ["a credit of 4,097", { credit: 4097 }, "invalid_request"],
  ["a limit of 1,024", { limit: 1024 }],
  ["a limit of 1,025", { limit: 1025 }, "invalid_request"],
  ["an unknown field", { cursor: [] }, "invalid_request"],
  ["two cursors for one run", { cursors: [{ runId: "r" }, { runId: "r" }] }, "invalid_request"],
  ["a cursor of another generation", { cursors: [{ runId: "r", afterSeq: 0, generation: 2 }] }, "lineage_changed"],
]) {
  test(`a subscription with ${what} ${code ? `ends ${code}` : "starts"}, and the connection goes on`, async (t) => {
    const socket = await connectSocket(t, server)
    assert.equal((await socket.replay({ scope: { runId: "r" }, ...fields })).error?.code, code)
    assert.ok((await socket.call("info")).result)
  })
}

test("a connection holds 1,024 subscriptions, and has room again when one ends", async (t) => {
  const socket = await connectSocket(t, server)
  const scope = { runId: "crowd" }
  const crowd = range(1024).map(() => socket.subscribe({ scope }))
  assert.match((await socket.replay({ scope })).error.code, /^(backpressure|invalid_request)$/)
  socket.send({ type: "unsubscribe", id: crowd.pop().id })
  crowd.push(await socket.replay({ scope }))
  await server.append("crowd", log(0))
  await until(() => crowd.every((subscription) => subscription.entries.length === 1))
})

test("calls pass a waiting read, 64 of those fill the connection, and cancelling one makes room without a reply", async (t) => {
  const socket = await connectSocket(t, server)
  const wait = (id) => socket.send({ type: "call", id, name: "readRun", params: { runId: "held", waitMs: 30_000 } })
  range(64, 1000).forEach(wait)
  const { error } = await socket.call("info")
  assert.deepEqual([error.code, error.retryAfterMs > 0], ["backpressure", true])
  socket.send({ type: "cancel", id: 1000 })
  assert.equal((await socket.call("append", { runId: "held" }, log(0))).result.status, "accepted")
  await until(() => socket.strays.length >= 63)
  await settle(socket)
  assert.deepEqual(socket.strays.map((reply) => reply.id).toSorted(), range(63, 1001))
})

test("a call fails as its route would, and the connection goes on", async (t) => {
  const socket = await connectSocket(t, server)
  for (const [name, params, body, code, path] of [
    ["append", { runId: "calls", expectedSeq: 3 }, log(0), "sequence_conflict"],
    ["append", { runId: "calls", expectedseq: 3 }, log(0), "invalid_request", "expectedseq"],
    ["append", { runId: "calls" }, [log(0), {}], "invalid_request", "1.eventType"],
    ["append", { runId: "calls" }, '[{"eventType":"log"', "invalid_request"],
    ["append", { runId: "calls" }, entryOfBytes(MIB + 1), "frame_too_large"],
    ["append", { runId: "calls" }, JSON.stringify(log(0)).padEnd(16 * MIB + 1), "frame_too_large"],
    ["append", { runId: ".." }, log(0), "invalid_request", "runId"],
    ["append", {}, log(0), "invalid_request", "runId"],
    ["appendix", {}, undefined, "not_found"],
  ]) {
    const { error } = await socket.call(name, params, body)
    assert.deepEqual([error?.code, path && error?.path], [code, path])
  }
  assert.equal((await socket.call("append", { runId: "calls" }, JSON.stringify(log(0)).padEnd(16 * MIB))).result.firstSeq, 0)
})

const subscribe = '{"type":"subscribe","id":1,"scope":{"runId":"none"}}'
const hold = '{"type":"call","id":1,"name":"readRun","params":{"runId":"none","waitMs":30000}}'
for (const [what, messages, code = "protocol_violation"] of [
  ["text that is not JSON", ["{"]],
  ["an empty message", [""]],
  ["an unknown type", ['{"type":"publish"}']],
  ["a subscription without an id", ['{"type":"subscribe","scope":{"runId":"none"}}']],
  ["a subscription id in use", [subscribe, subscribe]],
  ["a call id in use", [hold, hold]],
  ["a message far over the largest body", [" ".repeat(17 * MIB)], "frame_too_large"],
]) {
  test(`${what} ends the connection with ${code}`, async (t) => {
    const socket = await connectSocket(t, server)
    for (const message of messages) socket.ws.send(message)
    assert.equal((await socket.ending())?.code, code)
  })
}

test("a second hello takes over: subscriptions that it opens go on past the first one's end, and the others stop", async (t) => {
  const mint = (fields) => server.ok("POST", "/v1/capabilities", { body: { access: "read", ttlMs: 600_000, ...fields } })
  const [wide, narrow] = [await mint({}), await mint({ runId: "renew/kept" })]
  const socket = await connectSocket(t, server, wide.capability)
  const kept = await socket.replay({ scope: { runId: "renew/kept" } })
  const lost = await socket.replay({ scope: { prefix: "renew/" } })
  assert.equal((await socket.hello(narrow.capability)).capabilityId, narrow.capabilityId)
  await server.ok("DELETE", `/v1/capabilities/${wide.capabilityId}`)
  await server.append("renew/kept", log(0))
  await until(() => kept.entries.length === 1)
  assert.deepEqual([lost.error.code, lost.entries], ["unauthorized", []])
  assert.equal((await socket.hello(await server.mint("--access", "read", "--workspace", "other"))).error.code, "unauthorized")
})

test("a ping is answered with a heartbeat", async (t) => {
  const socket = await connectSocket(t, server)
  socket.send({ type: "ping" })
  await socket.call("info")
  assert.equal(socket.heartbeats, 1)
})

test("a peer that answers pings stays, and one that is silent or never says hello is dropped", async (t) => {
  const own = await startServer(t, { config: limits({ heartbeat_ms: 100, silence_ms: 2000, hello_ms: 2000 }) })
  const alive = await connectSocket(t, own)
  const [silent, stranger] = [await connectSocket(t, own, own.capability, { autoPong: false }), await openSocket(t, own)]
  await once(alive.ws, "ping")
  assert.equal((await stranger.ending()).code, "unauthorized")
  await silent.ending()
  assert.ok((await alive.call("info")).result)
  assert.ok(alive.heartbeats > 1)
})
