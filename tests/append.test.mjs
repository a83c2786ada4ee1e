// Appending: the forms of a body, numbering, identities, conditions, and what is kept of a payload.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { assertRefused, log, logs, range, seqs } from "./support/http.mjs"
import { runPath, startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"
import { openEvents } from "./support/sse.mjs"

const server = await startServer({ after })
const post = (runId, body, query, headers) => server.request("POST", runPath(runId, "entries", query), { body, headers })
const receipt = (status, firstSeq, lastSeq) => ({ status, firstSeq, lastSeq, generation: 0 })
const NDJSON = { "content-type": "application/x-ndjson" }
const identity = { sourceId: "worker", sourceSeq: 7 }

test("the first append creates the run, and the server numbers and dates each entry", async () => {
  const before = Date.now()
  assert.deepEqual(await server.append("first", { eventType: "start" }), receipt("accepted", 0, 0))
  assert.deepEqual(await server.append("first", [{ ...log(1), meta: { a: 1 } }, log(null)], identity), receipt("accepted", 1, 2))
  const entries = await server.entries("first")
  for (const entry of entries) {
    assert.ok(before <= entry.emittedAtMs && entry.emittedAtMs <= Date.now())
    delete entry.emittedAtMs
  }
  assert.deepEqual(entries, [
    { runId: "first", seq: 0, eventType: "start", payload: null },
    { runId: "first", seq: 1, eventType: "log", payload: 1, meta: { a: 1 }, ...identity },
    { runId: "first", seq: 2, eventType: "log", payload: null, ...identity },
  ])
})

const [one, two] = logs(2).map((entry) => JSON.stringify(entry))
for (const [form, contentType, body] of [
  ["an array sent as a form", "application/x-www-form-urlencoded", `[${one},${two}]`],
  ["an indented array sent as plain text", "text/plain", `\n ${JSON.stringify(logs(2), null, 2)}\n`],
  ["NDJSON", "application/x-ndjson", `${one}\n${two}\n`],
  ["NDJSON with a charset and no last newline", "Application/X-NDJSON; charset=utf-8", `${one}\n${two}`],
  ["NDJSON with a byte-order mark, CRLF and blank lines", "application/x-ndjson", `\uFEFF${one}\r\n\r\n  \r\n${two}\r\n`],
]) {
  test(`${form} appends its entries`, async () => {
    assert.deepEqual((await post(form, body, undefined, { "content-type": contentType })).json, receipt("accepted", 0, 1))
    assert.deepEqual((await server.entries(form)).map((entry) => entry.payload), [0, 1])
  })
}

test("one bad entry refuses the whole append, which uses no number, keeps no identity and reaches no follower", async (t) => {
  const stream = await openEvents(t, server, "atomic")
  assertRefused(await post("atomic", [...logs(3), { payload: 1 }], identity), "invalid_request", "3.eventType")
  assertRefused(await post("atomic", `${one}\n{\n${two}`, identity, NDJSON), "invalid_request", "1")
  assertRefused(await post("atomic", log(0), { ...identity, expectedSeq: 4 }), "sequence_conflict")
  assert.deepEqual((await server.ok("GET", "/v1/runs?prefix=atomic")).runs, [])
  assert.deepEqual(await server.append("atomic", log("good"), identity), receipt("accepted", 0, 0))
  await until(() => stream.entries.length > 0)
  assert.deepEqual(stream.entries.map((entry) => entry.payload), ["good"])
})

test("appends that race get whole, separate stretches with no holes, and a refusal among them harms none", async () => {
  const batch = (writer) => range(5).map(() => log(writer))
  const answers = await Promise.all(range(60).map((n) => post("race", batch(n), n % 3 ? undefined : { expectedSeq: 9999 })))
  const entries = await server.entries("race")
  assert.deepEqual(seqs(entries), range(200))
  for (const [writer, answer] of answers.entries()) {
    if (writer % 3 === 0) assertRefused(answer, "sequence_conflict")
    else assert.deepEqual(entries.slice(answer.json.firstSeq, answer.json.lastSeq + 1).map((e) => log(e.payload)), batch(writer))
  }
})

const original = '[{"eventType":"a","payload":{"x":1,"y":[1,{"p":1,"q":2}]},"meta":{"m":1}},{"eventType":"b"}]'
for (const [change, body, isSame, headers] of [
  ["the same text", original, true],
  ["other whitespace", JSON.stringify(JSON.parse(original), null, 2), true],
  ["keys in another order", '[{"meta":{"m":1},"payload":{"y":[1,{"q":2,"p":1}],"x":1},"eventType":"a"},{"eventType":"b"}]', true],
  ["the same entries as NDJSON", JSON.parse(original).map((entry) => JSON.stringify(entry)).join("\n"), true, NDJSON],
  ["another value", original.replace('"x":1', '"x":2'), false],
  ["values swapped between keys", original.replace('"p":1,"q":2', '"p":2,"q":1'), false],
  ["an array in another order", original.replace('1,{"p":1,"q":2}', '{"p":1,"q":2},1'), false],
  ["another meta", original.replace('"m":1', '"m":2'), false],
  ["another event type", original.replace('"b"', '"c"'), false],
  ["its entries reversed", JSON.stringify(JSON.parse(original).toReversed()), false],
  ["an entry fewer", JSON.stringify(JSON.parse(original).slice(0, 1)), false],
]) {
  test(`a resend with ${change} is ${isSame ? "a duplicate with the first numbers" : "a conflict"}`, async () => {
    await server.append(change, log("before"))
    await server.append(change, original, identity)
    await server.append(change, log("after"))
    const answer = await post(change, body, identity, headers)
    if (isSame) assert.deepEqual(answer.json, receipt("duplicate", 1, 2))
    else assertRefused(answer, "idempotency_conflict")
    assert.equal((await server.entries(change)).length, 4)
  })
}

test("numbers that differ only beyond a double's precision are different content", async () => {
  await server.append("precise", '{"eventType":"n","payload":9007199254740993}', identity)
  assertRefused(await post("precise", '{"eventType":"n","payload":9007199254740992}', identity), "idempotency_conflict")
})

test("of many copies of one append sent together, one is written", async () => {
  const answers = await Promise.all(range(40).map(() => server.append("copies", logs(2), identity)))
  assert.equal(answers.filter((answer) => answer.status === "accepted").length, 1)
  assert.deepEqual(new Set(answers.map((answer) => answer.lastSeq)), new Set([1]))
  assert.equal((await server.entries("copies")).length, 2)
})

test("Idempotency-Key stands for a source with number 0, and cannot be sent beside one", async () => {
  const key = { "idempotency-key": "k &=+%" }
  assert.deepEqual((await post("key", log(0), undefined, key)).json, receipt("accepted", 0, 0))
  assert.deepEqual(await server.append("key", log(0), { sourceId: "k &=+%", sourceSeq: 0 }), receipt("duplicate", 0, 0))
  assertRefused(await post("key", log(0), identity, key), "invalid_request")
  assertRefused(await post("key", log(0), { sourceSeq: 0 }, key), "invalid_request")
})

test("identities whose parts would run together stay apart", async () => {
  const parts = [["a", "b/c", 1], ["a/b", "c", 1], ["a", "s1", 11], ["a", "s11", 1], ["a", "s1", 1], ["a2", "s1", 1]]
  for (const [runId, sourceId, sourceSeq] of parts) {
    assert.equal((await server.append(runId, log(0), { sourceId, sourceSeq })).status, "accepted")
  }
})

test("expectedSeq lets one of many racing writers in, and tells the others the head", async () => {
  assert.equal(assertRefused(await post("head", log(0), { expectedSeq: 0 }), "sequence_conflict").headSeq, -1)
  const answers = await Promise.all(range(20).map(() => post("head", logs(3), { expectedSeq: -1 })))
  const losers = answers.filter((answer) => answer.status !== 200)
  assert.deepEqual(losers.map((answer) => assertRefused(answer, "sequence_conflict").headSeq), Array(19).fill(2))
  assert.deepEqual(await server.append("head", log(0), { expectedSeq: 2 }), receipt("accepted", 3, 3))
})

test("the generation is checked before the identity, and the identity before the head", async () => {
  const first = { ...identity, expectedSeq: -1, generation: 0 }
  await server.append("order", log(0), first)
  assert.deepEqual(await server.append("order", log(0), first), receipt("duplicate", 0, 0))
  assertRefused(await post("order", log(1), first), "idempotency_conflict")
  assertRefused(await post("order", log(0), { ...first, generation: 1 }), "lineage_changed")
  assertRefused(await post("order", log(0), { expectedSeq: 5, generation: 1 }), "lineage_changed")
})

const IDS = ["a/b/../c", " two  spaces ", "100%", "%2F", "a+b&c=d?e#f", 'q"\\', "日本語🙂", "...", "wakeline", "é".repeat(128)]
for (const id of IDS) {
  test(`${JSON.stringify(id.slice(0, 20))} is a legal id for a run, a source and an event type`, async () => {
    await server.append(id, { eventType: id }, { sourceId: id, sourceSeq: 0 })
    const { entries } = await server.ok("GET", runPath(id, "entries"))
    assert.deepEqual(entries.map((entry) => [entry.runId, entry.sourceId, entry.eventType]), [[id, id, id]])
  })
}

test("every token of a payload and its meta comes back as sent, live, in replay and after a restart", async (t) => {
  const own = await startServer(t)
  const tokens = String.raw`[ 9007199254740993 ,1.10, -0, 1E+400, "\u0000", "\ud83d", "\u00e9é\/\n", { "b" : 1,"a":2,"b":3 } ]`
  const value = `[${tokens.replaceAll(" ", " \r\n\t")},"two  spaces \u2028"]`
  const kept = `[${tokens.replaceAll(" ", "")},"two  spaces \u2028"]`
  const sent = `{"eventType":"t","payload":${value},"meta":{"m":${value}}}`
  const watch = async () => {
    const socket = await connectSocket(t, own)
    return { socket, subscription: await socket.replay({ scope: { runId: "r" } }), stream: await openEvents(t, own, "r") }
  }
  const check = async ({ socket, subscription, stream }) => {
    await until(() => subscription.entries.length === 4 && stream.entries.length === 4)
    const body = { protocolVersion: 1, scope: { prefix: "" }, types: "t" }
    for (const [path, text] of Object.entries({
      frames: subscription.frames.map((frame) => frame.text).join(""),
      events: stream.events.map((event) => event.data).join(""),
      page: (await own.request("GET", runPath("r", "entries"))).text,
      filtered: (await own.request("POST", "/v1/sync/read", { body })).text,
      call: (await socket.call("readRun", { runId: "r" })).text,
    })) {
      assert.equal(text.split(kept).length - 1, 8, `${path}: ${text}`)
    }
  }
  const live = await watch()
  await own.append("r", sent)
  await own.append("r", `[${sent}]`)
  await own.append("r", sent.replaceAll(/[\r\n]/g, ""), undefined, { headers: NDJSON })
  await live.socket.call("append", { runId: "r" }, sent)
  await check(live)
  await check(await watch())
  await own.kill()
  await own.start()
  await check(await watch())
})
