// Memory stays bounded: over many subscriptions, and behind a consumer that has stalled.

import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import { test } from "node:test"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import { connect } from "wakeline"
import { faultyTransport } from "wakeline/testing"
import { NOWHERE, mockTransport } from "./support/client-mock.mjs"
import { follow, gate, numbered, open, overBoth, range, recording, take, transportOf } from "./support/client.mjs"
import { startServer, until } from "./support/server.mjs"

const MIB = 1 << 20

setFlagsFromString("--expose-gc")
const collect = runInNewContext("gc")

// The package does not show its wasm's memory, so it is caught as it is made.
let wasmMemory
const { instantiate } = WebAssembly
WebAssembly.instantiate = async (...args) => {
  const made = await instantiate(...args)
  if (made.instance?.exports.engine_new) wasmMemory = made.instance.exports.memory
  return made
}
await connect({ ...NOWHERE, transport: mockTransport("polling", () => {}) }).then((client) => client.close())
WebAssembly.instantiate = instantiate

async function measure(server) {
  for (const _ of range(3)) await new Promise((resolve) => setTimeout(resolve, 10)).then(() => collect())
  const rss = 1024 * Number(execFileSync("ps", ["-o", "rss=", "-p", String(server.pid)]))
  return { rss, wasm: wasmMemory.buffer.byteLength, heap: process.memoryUsage().heapUsed }
}

overBoth((kind) => {
  // Closing a poll costs a TCP connection, so there are fewer of those.
  const cycles = kind === "websocket" ? 10_000 : 1000

  test(`${cycles} subscriptions that come and go leave nothing in the server, the wasm or the heap`, async (t) => {
    const server = await startServer(t)
    await server.append("r", numbered(3))
    const [client, { signal }] = [await open(t, server, kind), new AbortController()]
    async function churn(count) {
      const lane = async () => {
        for (const _ of range(count / 10)) assert.equal((await take(client.subscribe({ scope: { runId: "r" }, signal }), 2)).length, 2)
      }
      await Promise.all(range(10).map(lane))
      return measure(server)
    }
    const [warm, end] = [await churn(cycles / 2), await churn(cycles)]
    const report = JSON.stringify({ warm, end })
    t.diagnostic(report)
    assert.equal(end.wasm, warm.wasm, report)
    assert.ok(end.heap - warm.heap < 2 * MIB && end.rss - warm.rss < 4 * MIB, report)
  })

  test("a consumer that stalls amid 1 MiB entries is sent little, across reconnects too, while another goes on", async (t) => {
    const server = await startServer(t)
    for (const _ of range(4)) await server.append("big", range(10).map(() => ({ eventType: "n", payload: "x".repeat(MIB - 100) })))
    const record = recording(transportOf(kind))
    const transport = faultyTransport({ transport: record })
    const [client, stall, applied] = [await open(t, server, kind, { transport }), gate(), []]
    const before = await measure(server)
    const stalled = client.subscribe({ scope: { runId: "big" }, apply: ({ seq }) => applied.push(seq) && stall })
    const other = follow(client.subscribe({ scope: { runId: "small" } }))
    await until(() => applied.length > 0)
    for (const round of range(6)) {
      await client.append("small", numbered(1))
      await other.reach(round + 1)
      transport.cut()
    }
    const after = await measure(server)
    assert.ok(record.received < 9 * MIB, `${record.received} bytes were received`)
    assert.ok(after.heap - before.heap < 16 * MIB && after.wasm - before.wasm < 4 * MIB, JSON.stringify({ before, after }))
    stall.release()
    await stalled.caughtUp
    assert.deepEqual(applied, range(40))
  })
}, { timeout: 120_000 })

test("clients that are closed give their wasm memory back, though nobody frees them", async () => {
  const transport = mockTransport("polling", () => {})
  async function churn() {
    for (const _ of range(1000)) {
      const client = await connect({ ...NOWHERE, transport })
      client.subscribe({ scope: { runId: "r" } })
      await client.producer("r").write({ eventType: "n", payload: "x".repeat(10_000) })
      client.close()
    }
    return wasmMemory.buffer.byteLength
  }
  assert.equal(await churn(), await churn())
})
