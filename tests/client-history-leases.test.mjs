// Producers that hold a run's lease, and how they end.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { faultyTransport } from "wakeline/testing"
import { VIEW, losing, withRun } from "./support/client-history.mjs"
import { numbered, open, overBoth, refusal, transportOf } from "./support/client.mjs"
import { startServer, until } from "./support/server.mjs"

const server = await startServer({ after })
const ENTRY = { eventType: "n" }
const story = async (runId) =>
  (await server.entries(runId)).map(({ eventType, payload }) => payload?.health ?? payload?.status ?? eventType)

/** Counts the lease calls that pass. */
function countingLeases(inner) {
  const transport = { leases: 0, fetch: (url, init) => ((transport.leases += url.includes("/lease")), inner.fetch(url, init)) }
  const openSocket = (url, events) => {
    const socket = inner.openSocket(url, events)
    return { send: (text) => ((transport.leases += text.includes('"name":"lease"')), socket.send(text)), close: () => socket.close() }
  }
  return Object.assign(transport, inner.openSocket && { openSocket })
}

overBoth((kind) => {
  test("an idle producer keeps renewing its lease", async (t) => {
    const transport = countingLeases(transportOf(kind))
    const { client, runId } = await withRun(t, server, kind, 0, { transport })
    const producer = client.producer(runId, { lease: { ttlMs: 300 } })
    await until(() => transport.leases >= 5)
    await producer.write(ENTRY)
    await producer.close()
    assert.equal(producer.signal.aborted, false)
  })

  test("while a producer holds the run, only writes with its fence get through", async (t) => {
    const { client, runId } = await withRun(t, server, kind, 1)
    const producer = client.producer(runId, { lease: true })
    await producer.flush()
    for (const write of [
      (options) => client.append(runId, ENTRY, options),
      (options) => client.putSnapshot({ runId, ...VIEW, seq: 0, state: 1, ...options }),
      (options) => client.putCheckpoint(runId, { seq: 0, state: 1, ...options }),
      (options) => client.closeRun(runId, { status: "cancelled", ...options }),
    ]) {
      await assert.rejects(write({}), refusal("fence_lost"))
      await write({ fence: producer.fence })
    }
    assert.ok(!JSON.stringify(await server.entries(runId)).includes(producer.fence))
  })

  test("a producer that is cut off shows as stalled, and as ok when it is back", async (t) => {
    const transport = faultyTransport({ transport: transportOf(kind) })
    const { client, runId } = await withRun(t, server, kind, 0, { transport })
    const producer = client.producer(runId, { lease: { ttlMs: 600 } })
    await producer.flush()
    transport.offline = true
    transport.cut()
    await until(async () => (await story(runId)).at(-1) === "stalled")
    await producer.write(ENTRY)
    transport.offline = false
    await producer.close({ status: "succeeded" })
    // A busy machine may let the lease lapse more than once.
    assert.match((await story(runId)).join(" "), /^(stalled ok )+(stalled )?n (stalled |ok )*succeeded$/)
  })

  test("a second producer is refused, unless it takes over, and then the first one's next write fails", async (t) => {
    const { client, runId } = await withRun(t, server, kind, 0)
    const first = client.producer(runId, { lease: true })
    await first.flush()
    await assert.rejects(client.producer(runId, { lease: true }).flush(), refusal("fence_lost"))
    const usurper = client.producer(runId, { lease: { takeover: true } })
    await usurper.flush()
    await first.write({ eventType: "late" })
    for (const call of [() => first.flush(), () => first.write(ENTRY), () => first.close({ status: "failed" }), () => first.close()]) {
      await assert.rejects(call, refusal("fence_lost"))
    }
    refusal("fence_lost")(first.signal.reason)
    await usurper.close({ status: "succeeded" })
    assert.deepEqual(await story(runId), ["succeeded"])
  })

  for (const [what, code, displace] of [
    ["a takeover that is over", "fence_lost", (other, runId) => other.producer(runId, { lease: { takeover: true } }).close()],
    ["a rewind", "lineage_changed", (other, runId) => other.rewind(runId, { afterSeq: 0 })],
    ["a deletion", "lineage_changed", (other, runId) => other.deleteRun(runId)],
  ]) {
    test(`an idle producer's signal tells of ${what}`, async (t) => {
      const { client, runId } = await withRun(t, server, kind, 2)
      const producer = client.producer(runId, { lease: { ttlMs: 600, takeover: true } })
      await producer.flush()
      await displace(await open(t, server, kind), runId)
      await until(() => producer.signal.aborted)
      refusal(code)(producer.signal.reason)
    })
  }

  test("closing without a status frees the run, and a status that comes too late is refused", async (t) => {
    const { client, runId } = await withRun(t, server, kind, 0)
    const producer = client.producer(runId, { lease: true })
    await producer.write(ENTRY)
    await assert.rejects(producer.close({ status: "done" }), refusal("invalid_request"))
    await Promise.all([producer.close(), producer.close()])
    await assert.rejects(producer.close({ status: "failed" }), refusal("closed"))
    await client.append(runId, ENTRY)
    assert.deepEqual(await story(runId), ["n", "n"])
  })

  test("a producer without a lease closes its run after all its entries, once", async (t) => {
    const { client, runId } = await withRun(t, server, kind, 0)
    const producer = client.producer(runId)
    for (const entry of numbered(3)) void producer.write(entry)
    await producer.close({ status: "cancelled" })
    await Promise.all([producer.close({ status: "cancelled" }), producer.close()])
    assert.deepEqual([producer.fence, await story(runId)], [undefined, ["n", "n", "n", "cancelled"]])
    await assert.rejects(client.producer(runId, { lease: true }).flush(), refusal("closed"))
  })

  for (const [name, closing, expected] of [
    ["lease", undefined, ["n"]],
    ["releaseLease", undefined, ["n"]],
    ["close", { status: "failed" }, ["n", "failed"]],
  ]) {
    test(`a producer ends well though the answer to its ${name} is lost`, async (t) => {
      const transport = losing(kind, name)
      const { client, runId } = await withRun(t, server, kind, 0, { transport })
      const producer = client.producer(runId, { lease: true })
      await producer.write(ENTRY)
      await producer.close(closing)
      assert.deepEqual([transport.hasLost, producer.signal.aborted, await story(runId)], [true, false, expected])
    })
  }

  test("a release whose answer is lost succeeds, and spares the successor's lease", async (t) => {
    const { client: other, runId } = await withRun(t, server, kind, 0)
    const transport = losing(kind, "releaseLease", () => other.lease(runId, { fence: "successor", ttlMs: 60_000 }))
    await (await open(t, server, kind, { transport })).producer(runId, { lease: true }).close()
    assert.equal((await other.releaseLease(runId, { fence: "successor" })).deleted, true)
  })
}, { timeout: 120_000 })
