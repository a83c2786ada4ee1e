// The connection to a real server: its status, falling back and upgrading, silence, and the faults of `wakeline/testing`.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { faultyTransport } from "wakeline/testing"
import { NOWHERE, frame, mockTransport } from "./support/client-mock.mjs"
import {
  follow, newRun, numbered, online, open, overBoth, payloads, range, recording, refusal, transportOf,
} from "./support/client.mjs"
import { startServer, until } from "./support/server.mjs"

const server = await startServer({ after }, { args: ["--database", ":memory:"] })

overBoth((kind) => {
  test("status can be read and watched from before the server is up until the client is closed", async (t) => {
    const own = await startServer(t)
    await own.kill()
    const [client, states, stopped] = [await open(t, own, kind), [], []]
    assert.deepEqual(client.status.current, { state: "connecting" })
    client.status.watch(({ state }) => state !== states.at(-1) && states.push(state))
    client.status.watch((status) => stopped.push(status))()
    const appended = client.append("early", numbered(1))
    assert.equal((await until(() => client.status.current.error)).code, "transport_failed")
    await own.start()
    assert.equal((await appended).status, "accepted")
    await online(client, kind)
    assert.deepEqual(client.status.current, { state: "online", transport: kind })
    client.close()
    await until(() => states.at(-1) === "closed")
    assert.deepEqual([states, stopped], [["connecting", "reconnecting", "online", "closed"], []])
  })

  test("a follower rides out a graceful stop in the middle of its replay", async (t) => {
    const own = await startServer(t)
    await own.append("r", numbered(500))
    const [client, seen] = [await open(t, own, kind), []]
    const apply = ({ seq }) => seen.push(seq) === 5 && own.kill("SIGTERM").then(() => own.start())
    await client.subscribe({ scope: { runId: "r" }, limit: 10, credit: 2, apply }).caughtUp
    assert.deepEqual(seen, range(500))
  })

  test("a link that goes silent without closing is replaced, and nothing is missed", async (t) => {
    const own = await startServer(t, { config: "[limits]\nheartbeat_ms = 200\nsilence_ms = 1000" })
    const inner = transportOf(kind)
    let era = 0
    const inEra = (born, action) => (value) => (born === era ? action(value) : new Promise(() => {}))
    const openSocket = (url, events) => inner.openSocket(url, { ...events, close() {}, message: inEra(era, events.message) })
    const transport = {
      fetch: (url, init) => inner.fetch(url, init).then(inEra(era, (response) => response)),
      openSocket: inner.openSocket && openSocket,
    }
    const seen = follow((await open(t, own, kind, { transport })).subscribe({ scope: { runId: "r" } }))
    await own.append("r", numbered(3))
    await seen.reach(3)
    era++
    await own.append("r", numbered(3, 3))
    assert.deepEqual(payloads(await seen.reach(6)), range(6))
  })

  test("frames and answers that are repeated, delayed and cut still add up to every entry once", async (t) => {
    const [runId, transport] = [newRun(), faultyTransport({ transport: transportOf(kind), repeat: 0.3, cut: 0.08, delayMs: 3 })]
    const client = await open(t, server, kind, { transport })
    const seen = follow(client.subscribe({ scope: { runId }, limit: 5, credit: 4 }))
    let count = 0
    for (; count < 100 || !transport.counts.cut || !transport.counts.repeat; count += 10) await client.append(runId, numbered(10, count))
    assert.deepEqual(payloads(await seen.reach(count)), range(count))
    assert.equal((await server.entries(runId)).length, count)
  })

  test(`a dropped ${kind === "websocket" ? "frame is reported as a gap" : "page is asked for again"}`, async (t) => {
    const [runId, transport] = [newRun(), faultyTransport({ transport: transportOf(kind) })]
    const seen = follow((await open(t, server, kind, { transport })).subscribe({ scope: { runId } }))
    await seen.subscription.caughtUp
    transport.faults.drop = 1
    await server.append(runId, numbered(1))
    await until(() => transport.counts.drop > 0)
    transport.faults.drop = 0
    await server.append(runId, numbered(1, 1))
    if (kind === "websocket") refusal("gap")(await until(() => seen.error))
    else assert.deepEqual(payloads(await seen.reach(2)), [0, 1])
  })
}, { concurrency: true, timeout: 60_000 })

for (const [how, blocked] of [
  ["is refused its upgrade", (inner, url, events) => inner.openSocket(`${url}/blocked`, events)],
  ["throws", () => assert.fail("forbidden by a content security policy")],
]) {
  test(`where a WebSocket ${how}, the client long-polls, and upgrades once it works`, async (t) => {
    const [runId, inner] = [newRun(), transportOf("websocket")]
    let isBlocked = true
    const openSocket = (url, events) => (isBlocked ? blocked(inner, url, events) : inner.openSocket(url, events))
    const transport = recording({ ...inner, openSocket })
    const client = await open(t, server, "websocket", { transport })
    const seen = follow(client.subscribe({ scope: { runId } }))
    await seen.subscription.caughtUp
    await client.append(runId, numbered(3))
    await seen.reach(3)
    assert.equal(client.status.current.transport, "polling")
    assert.ok(transport.requests.some(({ url, body }) => url.endsWith("/v1/sync/read") && JSON.parse(body).waitMs > 0))
    isBlocked = false
    await online(client, "websocket")
    const requests = transport.requests.length
    await client.append(runId, numbered(3, 3))
    assert.deepEqual(payloads(await seen.reach(6)), range(6))
    assert.equal(transport.requests.length, requests)
    assert.ok(transport.requests.every(({ url }) => !url.includes(server.capability)))
  })
}

test("a faulty transport draws the same faults from the same seed, and others from another", async (t) => {
  async function repeatsFrom(seed) {
    const frames = [...range(40).map((seq) => frame(seq, seq, [seq])), { type: "caughtUp" }]
    const transport = recording(faultyTransport({ seed, repeat: 0.5, transport: mockTransport("websocket", () => frames) }))
    const sizes = new Set()
    const client = await open(t, NOWHERE, "websocket", { transport })
    await online(client, "websocket")
    const before = transport.received
    await client.subscribe({ scope: { runId: "r" }, apply: () => sizes.add(transport.received - before) }).caughtUp
    return [...sizes]
  }
  assert.deepEqual(await repeatsFrom(7), await repeatsFrom(7))
  assert.notDeepEqual(await repeatsFrom(7), await repeatsFrom(8))
})
