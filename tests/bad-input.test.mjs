// Requests that are malformed, too large or too slow: each gets its named error, and writes nothing.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { KIB, MIB, assertRefused, entryOfBytes, limits, log, logs, openTcp, range } from "./support/http.mjs"
import { runPath, startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"

const server = await startServer({ after })
const ENTRIES = runPath("untouched", "entries")
const PRIVATE = "private-value"
const nested = (levels) => "[".repeat(levels) + "]".repeat(levels)
const withPayload = (text) => `{"eventType":"log","payload":${text}}`
const bytes = (text) => Buffer.from(text, "latin1")

async function check(response, code, path, from = server) {
  assertRefused(response, code, path)
  assert.ok(!response.text.includes(PRIVATE), response.text)
  assert.equal((await from.ok("GET", ENTRIES)).exists, false)
}

for (const [what, body, path, code = "invalid_request"] of [
  ["nothing", ""],
  ["an empty array", "[]"],
  ["a bare string", `"${PRIVATE}"`],
  ["a string among the entries", `[{"eventType":"log"},"${PRIVATE}"]`, "1"],
  ["an array in place of an entry", '[["log",1]]', "0"],
  ["a truncated body", `[{"eventType":"log"},{"eventType":"log","payload":"${PRIVATE}`],
  ["text after the entry", `{"eventType":"log"} ${PRIVATE}`],
  ["text after the array", '[{"eventType":"log"}]]'],
  ["a trailing comma", '[{"eventType":"log"},]'],
  ["NaN", withPayload("NaN")],
  ["a number with a leading zero", withPayload("01")],
  ["a bad escape", withPayload(`"${PRIVATE}\\x"`)],
  ["a raw line feed in a string", withPayload('"a\nb"')],
  ["a byte that is not UTF-8", bytes(withPayload('"\xFF"'))],
  ["a surrogate encoded as UTF-8", bytes(withPayload('"\xED\xA0\xBD"'))],
  ["UTF-16", Buffer.from(withPayload("1"), "utf16le")],
  ["no event type", { payload: PRIVATE }, "eventType"],
  ["an event type that is an object", { eventType: { a: PRIVATE } }, "eventType"],
  ["two event types", '{"eventType":"a","eventType":"b"}', "eventType"],
  ["a misspelt field", [log(0), { eventType: "log", paylod: PRIVATE }], "1.paylod"],
  ["its own seq", { ...log(0), seq: 0 }, "seq"],
  ["an event type of the server's", { eventType: "wakeline.run.closed" }, "eventType"],
  ["the same, escaped", '{"eventType":"\\u0077akeline.x"}', "eventType"],
  ...["", ".", "..", "a\n", "a\u007F", "a\u0085", "\ud83d", `${"é".repeat(128)}x`].map((eventType) => {
    return [`the event type ${encodeURI(JSON.stringify(eventType)).slice(3, 20)}`, { eventType }, "eventType"]
  }),
  ["a payload 400,000 levels deep", withPayload(nested(400_000)), "payload"],
  ["a meta that is too deep", `{"eventType":"log","meta":{"a":${nested(256)}}}`, "meta"],
  ["millions of open brackets", "[".repeat(4 * MIB)],
  ["an oversized entry among good ones", `[{"eventType":"log"},${entryOfBytes(MIB + 1)}]`, "1", "frame_too_large"],
]) {
  test(`an append of ${what} is ${code}`, async () => check(await server.request("POST", ENTRIES, { body }), code, path))
}

for (const [limit, most, make, code] of [
  ["bytes in an entry", MIB, entryOfBytes, "frame_too_large"],
  ["levels in a payload", 256, (levels) => withPayload(nested(levels)), "invalid_request"],
  ["entries in an append", 10_000, logs, "frame_too_large"],
  ["bytes in an append", 16 * MIB, (size) => `[${range(16).map(() => entryOfBytes(MIB - 2))}]`.padEnd(size), "frame_too_large"],
]) {
  test(`${most} ${limit} are accepted and can be read, and one more is ${code}`, async () => {
    await check(await server.request("POST", ENTRIES, { body: make(most + 1) }), code)
    const { lastSeq } = await server.append(limit, make(most))
    assert.equal((await server.entries(limit)).length, lastSeq + 1)
  })
}

test("brackets inside strings are not nesting", async () => {
  assert.equal((await server.append("brackets", log(`\\"${"[".repeat(1000)}`))).status, "accepted")
})

for (const [request, path, code = "invalid_request"] of [
  [`POST ${ENTRIES}?expectedseq=0`, "expectedseq"],
  [`POST ${ENTRIES}?expectedSeq=`, "expectedSeq"],
  [`POST ${ENTRIES}?expectedSeq=-2`, "expectedSeq"],
  [`POST ${ENTRIES}?expectedSeq=5&expectedSeq=-1`],
  [`POST ${ENTRIES}?generation=-1`, "generation"],
  [`POST ${ENTRIES}?runId=other`],
  [`POST ${ENTRIES}?sourceId=s`],
  [`POST ${ENTRIES}?sourceSeq=0`],
  [`POST ${ENTRIES}?sourceId=&sourceSeq=0`, "sourceId"],
  [`POST ${ENTRIES}?sourceId=%FF&sourceSeq=0`],
  [`POST ${ENTRIES}?sourceId=wakeline/x&sourceSeq=0`, "sourceId"],
  [`POST ${ENTRIES}?sourceId=s&sourceSeq=1.5`, "sourceSeq"],
  [`POST ${ENTRIES}?sourceId=s&sourceSeq=9007199254740993`, "sourceSeq"],
  ["POST /v1/runs/wakeline%2Fx/entries", "runId"],
  ["POST /v1/runs/a%00b/entries", "runId"],
  ["POST /v1/runs/%FF/entries"],
  [`POST /v1/runs/${"x".repeat(257)}/entries`, "runId"],
  [`GET ${ENTRIES}?limit=0`, "limit"],
  [`GET ${ENTRIES}?limit=1025`, "limit"],
  [`GET ${ENTRIES}?waitMs=30001`, "waitMs"],
  [`GET ${ENTRIES}?afterSeq=-2`, "afterSeq"],
  [`GET ${ENTRIES}?afterSeq=${PRIVATE}`, "afterSeq"],
  [`GET ${ENTRIES}?afterSeq=9223372036854775807`, "afterSeq"],
  [`GET ${ENTRIES}?types=a,,b`],
  [`GET ${ENTRIES}?types=${range(65)}`],
  [`GET ${ENTRIES}?after=1`, "after"],
  ["GET /v1/runs?order=oldest", "order"],
  ["GET /v1/runs?limit=1025", "limit"],
  ["GET /v1/changes?waitMs=30001", "waitMs"],
  ["GET /v1/changes?typo=1", "typo"],
  ["GET /v1/info?typo=1", "typo"],
  ["POST /v1/cookie?typo=1", "typo"],
  ["DELETE /v1/capabilities/x?typo=1", "typo"],
  ["GET /v1/sync"],
  ["GET /v1/nothing", undefined, "not_found"],
  ["POST /v1/runs/a/b/entries", undefined, "not_found"],
  [`PUT ${ENTRIES}`, undefined, "not_found"],
]) {
  test(`${request.slice(0, 90)} is ${code}`, async () => {
    const [method, url] = request.split(" ")
    const body = url.includes("entries") && method !== "GET" ? log(0) : undefined
    await check(await server.request(method, url, { body }), code, path)
  })
}

for (const [fields, path, code = "invalid_request"] of [
  [{ protocolVersion: 2 }, "protocolVersion", "protocol_violation"],
  [{ scope: undefined }, "scope"],
  [{ scope: {} }],
  [{ scope: { runId: "a", prefix: "a" } }],
  [{ scope: { runId: "." } }, "scope.runId"],
  [{ cursors: [{ runId: "a" }, { runId: "a", afterSeq: 0 }] }],
  [{ cursors: [{ runId: "a", afterseq: 0 }] }, "cursors.0.afterseq"],
  [{ cursors: [{ runId: "a", afterSeq: PRIVATE }] }, "cursors.0.afterSeq"],
  [{ limit: 1025 }, "limit"],
  [{ waitMs: 30_001 }, "waitMs"],
  [{ wait: 1 }, "wait"],
]) {
  test(`a read with ${JSON.stringify(fields)} is ${code}`, async () => {
    const body = { protocolVersion: 1, scope: { runId: "a" }, ...fields }
    await check(await server.request("POST", "/v1/sync/read", { body }), code, path)
  })
}

test("a read's body that is too deep or too large is refused", async () => {
  const read = (body) => server.request("POST", "/v1/sync/read", { body })
  await check(await read(`{"protocolVersion":1,"scope":{"runId":"a"},"x":${nested(400_000)}}`), "invalid_request")
  await check(await read(" ".repeat(8 * MIB + 1)), "frame_too_large")
})

test("an oversized body is refused without waiting for it, whether its length is declared or not", async (t) => {
  const [declared, chunked] = [await openTcp(t, server), await openTcp(t, server)]
  declared.post(ENTRIES, `Content-Length: ${2 ** 40}`)
  chunked.post(ENTRIES, "Transfer-Encoding: chunked")
  for (const _ of range(17)) chunked.socket.write(`${MIB.toString(16)}\r\n${" ".repeat(MIB)}\r\n`)
  for (const tcp of [declared, chunked]) await check(await until(tcp.response), "frame_too_large")
})

test("a body that is cut off writes nothing, though its first lines are whole", async (t) => {
  const tcp = await openTcp(t, server)
  tcp.post(ENTRIES, "Content-Type: application/x-ndjson", "Content-Length: 1000")
  tcp.socket.end('{"eventType":"log"}\n')
  await check(await until(tcp.response), "invalid_request")
})

test("a WebSocket message that is not UTF-8 ends the connection and writes nothing", async (t) => {
  for (const binary of [false, true]) {
    const socket = await connectSocket(t, server)
    const call = `{"type":"call","id":1,"name":"append","params":{"runId":"untouched"}}\n${withPayload('"\xFF"')}`
    socket.ws.send(bytes(call), { binary })
    assert.equal((await socket.ending())?.code, "protocol_violation")
  }
  assert.equal((await server.ok("GET", ENTRIES)).exists, false)
})

test("connections that say nothing, trickle, or sit idle are dropped, while a long poll outlasts them", async (t) => {
  const own = await startServer(t, { config: limits({ request_ms: 1000 }) })
  const poll = own.ok("GET", runPath("late", "entries", { waitMs: 30_000 }))
  const [silent, head, body, idle] = await Promise.all(range(4).map(() => openTcp(t, own)))
  head.socket.write("GET /v1/info HTTP/1.1\r\nX-Slow: ")
  body.post(ENTRIES, "Content-Length: 100000")
  idle.post("/v1/cookie", "Content-Length: 0")
  const drip = setInterval(() => [head, body].forEach((tcp) => tcp.response() || tcp.socket.write(" ")), 50)
  t.after(() => clearInterval(drip))
  await until(() => [silent, head, body, idle].every((tcp) => tcp.isClosed))
  assert.equal(idle.response().status, 200)
  assertRefused(body.response(), "invalid_request")
  const socket = await connectSocket(t, own)
  await socket.call("append", { runId: "late" }, log(0))
  assert.equal((await poll).entries.length, 1)
  assert.equal((await socket.call("readRun", { runId: "untouched" })).result.exists, false)
})

test("when unfinished bodies fill the server an append is told when to retry, and gets in once they go", async (t) => {
  const most = 100 * KIB
  const config = limits({ entry_bytes: most - 2, append_bytes: most, request_bytes: most, snapshot_bytes: KIB, pending_bytes: most })
  const own = await startServer(t, { config })
  const append = () => own.request("POST", runPath("full", "entries"), { body: entryOfBytes(30 * KIB) })
  const hogs = []
  const refused = await until(async () => {
    hogs.push(await openTcp(t, own))
    hogs.at(-1).post(ENTRIES, `Content-Length: ${most}`)
    hogs.at(-1).socket.write(" ".repeat(40 * KIB))
    const response = await append()
    return response.status !== 200 && response
  })
  const { retryAfterMs } = assertRefused(refused, "backpressure")
  assert.equal(refused.headers.get("retry-after"), String(Math.ceil(retryAfterMs / 1000)))
  for (const hog of hogs) hog.socket.destroy()
  await until(async () => (await append()).status === 200)
})
