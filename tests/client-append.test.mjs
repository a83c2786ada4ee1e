// Appends and producers: written once and in order, whatever happens on the way.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { faultyTransport } from "wakeline/testing"
import {
  follow, newRun, numbered, online, open, overBoth, payloads, range, recording, refusal, transportOf,
} from "./support/client.mjs"
import { startServer, until } from "./support/server.mjs"

const server = await startServer({ after })
const written = async (runId, from = server) => payloads(await from.entries(runId))
const writeOne = (producer) => producer.write({ eventType: "n", payload: 0 }).then(() => producer.flush())

overBoth((kind) => {
  async function setUp(t, to = server) {
    const record = recording(transportOf(kind))
    const transport = faultyTransport({ transport: record })
    const client = await open(t, to, kind, { transport })
    await online(client, kind)
    return { client, transport, appends: record.appends, runId: newRun() }
  }

  test("append takes one entry or many, and its options reach the server", async (t) => {
    const { client, runId } = await setUp(t)
    const [entry, identity] = [{ eventType: "log", payload: { a: 1 }, meta: "m" }, { sourceId: "a/b %", sourceSeq: 3 }]
    const first = { firstSeq: 0, lastSeq: 0, generation: 0 }
    assert.deepEqual(await client.append(runId, entry, { ...identity, expectedSeq: -1 }), { status: "accepted", ...first })
    assert.deepEqual(await client.append(runId, [entry], identity), { status: "duplicate", ...first })
    assert.deepEqual(await client.append(runId, numbered(2)), { status: "accepted", firstSeq: 1, lastSeq: 2, generation: 0 })
    const [stored] = await server.entries(runId)
    assert.deepEqual(stored, { runId, seq: 0, emittedAtMs: stored.emittedAtMs, ...entry, ...identity })

    for (const [args, code, fields] of [
      [[runId, numbered(1), identity], "idempotency_conflict"],
      [[runId, entry, { expectedSeq: 0 }], "sequence_conflict", { headSeq: 2 }],
      [[runId, entry, { generation: 5 }], "lineage_changed"],
      [[runId, entry, { expectSeq: 0 }], "invalid_request"],
      [[runId, entry, { expectedSeq: NaN }], "invalid_request", { path: "expectedSeq" }],
      [[runId, [entry, { eventType: "" }]], "invalid_request", { path: "1.eventType" }],
      [[runId, { eventType: "n", payload: 1n }], "invalid_request"],
      [[runId, { eventType: "n", payload: "x".repeat(1 << 20) }], "frame_too_large"],
      [[runId, { eventType: "n", payload: "x".repeat(17 << 20) }], "frame_too_large"],
      [["..", entry], "invalid_request", { path: "runId" }],
      [["\ud83d", entry], "invalid_request", { path: "runId" }],
      [[undefined, entry], "invalid_request", { path: "runId" }],
    ]) {
      await assert.rejects(client.append(...args), refusal(code, fields))
    }
    assert.equal((await client.append(runId, entry)).firstSeq, 3)
  })

  test("equal appends, from one client or two, are all written", async (t) => {
    const [{ client, runId }, other] = [await setUp(t), await setUp(t)]
    await Promise.all([client, other.client].flatMap((each) => range(100).map(() => each.append(runId, numbered(1)))))
    assert.equal((await written(runId)).length, 200)
  })

  for (const [who, write] of [
    ["an append", (client, runId) => client.append(runId, numbered(1))],
    ["a producer's batch", (client, runId) => writeOne(client.producer(runId))],
  ]) {
    test(`${who} whose reply is lost is sent again under the same identity, and written once`, async (t) => {
      const { client, transport, appends, runId } = await setUp(t)
      transport.faults = { cut: 1 }
      const done = write(client, runId)
      await until(() => transport.counts.cut > 0)
      transport.faults = {}
      await done
      assert.ok(appends.length > 1 && appends[0].params.sourceId)
      assert.equal(new Set(appends.map(({ params }) => `${params.sourceId} ${params.sourceSeq}`)).size, 1)
      assert.deepEqual(await written(runId), [0])
    })
  }

  for (const [story, order] of [
    ["appends send the generation once they know it", ["append", "append"]],
    ["a producer sends the generation once it knows it", ["produce", "produce"]],
    ["a producer sends the generation that an append has learnt", ["append", "produce"]],
    ["an append sends the generation that a producer has learnt", ["produce", "append"]],
  ]) {
    test(story, async (t) => {
      const { client, appends, runId } = await setUp(t)
      let producer
      for (const step of order) {
        if (step === "append") await client.append(runId, numbered(1))
        else await writeOne((producer ??= client.producer(runId)))
      }
      assert.deepEqual(appends.map(({ params }) => params.generation), [undefined, "0"])
    })
  }

  test("a producer batches behind the one batch in flight, takes each entry as it was, and flush means stored", async (t) => {
    const { client, appends, runId } = await setUp(t)
    const [producer, entry] = [client.producer(runId), { eventType: "n" }]
    for (entry.payload of range(12_000)) await producer.write(entry)
    assert.equal(appends.length, 1)
    await producer.flush()
    assert.deepEqual(appends.map(({ params, entries }) => [params.sourceSeq, entries.length]), [["0", 1], ["1", 10_000], ["2", 1999]])
    assert.deepEqual(await written(runId), range(12_000))
  })

  test("write resolves with the server away until the buffer is full, and then waits for room", async (t) => {
    const { client, transport, runId } = await setUp(t)
    transport.offline = true
    const producer = client.producer(runId, { bufferBytes: 10_000 })
    let taken = 0
    const writing = (async () => {
      for (; taken < 50; taken++) await producer.write({ eventType: "n", payload: taken, meta: "x".repeat(1000) })
    })()
    await until(() => client.status.current.state === "reconnecting")
    assert.equal(taken, 9)
    transport.offline = false
    await writing
    await producer.close()
    assert.deepEqual(await written(runId), range(50))
    await assert.rejects(producer.write({ eventType: "n" }), refusal("closed"))
  })

  test("a bad entry is refused alone, and its neighbours are written", async (t) => {
    const { client, runId } = await setUp(t)
    const producer = client.producer(runId)
    const bad = [
      [{ eventType: "" }, "invalid_request"],
      [{ eventType: "wakeline.run.closed" }, "invalid_request"],
      [{ eventType: "n", data: 1 }, "invalid_request"],
      [{ eventType: "n", payload: 1n }, "invalid_request"],
      [{ eventType: "n", payload: JSON.parse("[".repeat(257) + "]".repeat(257)) }, "invalid_request"],
      [{ eventType: "n", payload: "é".repeat(1 << 19) }, "frame_too_large"],
      [null, "invalid_request"],
    ]
    for (const [payload, [entry, code]] of bad.entries()) {
      await assert.rejects(producer.write(entry), refusal(code))
      await producer.write({ eventType: "n", payload })
    }
    await producer.flush()
    assert.deepEqual(await written(runId), range(bad.length))
  })

  test("a producer that the server refuses says so from flush, and takes no more", async (t) => {
    const { client, runId } = await setUp(t, { url: server.url, capability: await server.mint("--access", "read") })
    const producer = client.producer(runId)
    await producer.write({ eventType: "n" })
    await assert.rejects(producer.flush(), refusal("unauthorized"))
    await assert.rejects(producer.write({ eventType: "n" }), refusal("unauthorized"))
  })

  test("closing the client rejects what is unanswered, and whatever comes later", async (t) => {
    const { client, transport, runId } = await setUp(t)
    transport.offline = true
    const producer = client.producer(runId, { bufferBytes: 1 })
    const waiting = [client.append(runId, numbered(1)), producer.write({ eventType: "n" }), producer.flush()]
    client.close()
    await Promise.all([...waiting, client.info(), client.cookie()].map((promise) => assert.rejects(promise, refusal("closed"))))
    assert.throws(() => client.subscribe({ scope: { runId } }), refusal("closed"))
  })

  test("a producer and a follower keep every entry, in order, through cuts and kill -9", async (t) => {
    const own = await startServer(t)
    const { client, transport, runId } = await setUp(t, own)
    const [producer, seen] = [client.producer(runId, { bufferBytes: 2000 }), follow(client.subscribe({ scope: { runId } }))]
    let restarted
    for (const entry of numbered(2000)) {
      await producer.write(entry)
      if (entry.payload % 600 === 100) transport.cut()
      if (entry.payload % 1000 === 500) restarted = own.kill().then(() => own.start())
    }
    await Promise.all([restarted, producer.flush()])
    assert.deepEqual(await written(runId, own), range(2000))
    assert.deepEqual(payloads(await seen.reach(2000)), range(2000))
  })
})
