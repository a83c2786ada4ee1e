// Closing a run: its last entry, what is refused afterwards, and how each kind of follower learns of it.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { newRun, numbered, position, runOn } from "./support/history.mjs"
import { assertRefused, log, readPage, seqs } from "./support/http.mjs"
import { startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"
import { openEvents } from "./support/sse.mjs"

const server = await startServer({ after })

for (const status of ["succeeded", "failed", "cancelled"]) {
  test(`closing as ${status} appends one last entry, however often it is sent, and shows in the listing`, async () => {
    const run = await newRun(server, 2)
    const answers = await Promise.all([run.close(status), run.close(status), run.close(status)])
    assert.deepEqual(answers.map((answer) => answer.status).toSorted(), ["accepted", "duplicate", "duplicate"])
    for (const answer of answers) assert.deepEqual([answer.firstSeq, answer.lastSeq, answer.generation], [2, 2, 0])
    const rest = (await run.entries()).slice(2)
    assert.deepEqual(rest.map((entry) => [entry.eventType, entry.payload]), [["wakeline.run.closed", { status }]])
    const info = await run.info()
    assert.deepEqual([info.closed, info.status, info.headSeq], [true, status, 2])
  })
}

test("a closed run takes no entry, lease or other outcome, but still knows a resend", async () => {
  const run = await newRun(server)
  const identity = { sourceId: "worker", sourceSeq: 0 }
  const first = await run.append(log("once"), identity)
  await run.close("succeeded", {}, { ifDrained: true })
  assertRefused(await run.try.append(log("late")), "closed")
  assertRefused(await run.try.append(log("late"), { ...identity, sourceSeq: 1 }), "closed")
  assertRefused(await run.try.lease("late"), "closed")
  assertRefused(await run.try.close("failed"), "closed")
  assert.deepEqual(await run.append(log("once"), identity), { ...first, status: "duplicate" })
  assertRefused(await run.try.append(log("changed"), identity), "idempotency_conflict")
  assert.equal((await run.info()).headSeq, 1)
})

test("a close that is malformed, or of no run, changes nothing", async () => {
  const [run, absent] = [await newRun(server, 1), await newRun(server)]
  assertRefused(await run.try.close("done"), "invalid_request", "status")
  assertRefused(await run.try.close("failed", {}, { ifdrained: true }), "invalid_request")
  assertRefused(await run.try.append({ eventType: "wakeline.run.closed" }), "invalid_request")
  assertRefused(await absent.try.close(), "not_found")
  assert.deepEqual([(await run.info()).closed, await absent.info()], [false, undefined])
})

test("of the server's own runs, a producer can write to none, and a manager reaches only branches", async () => {
  const [own, branch] = [runOn(server, "wakeline/other").try, runOn(server, "wakeline/branch/doc").try]
  for (const run of [own, branch]) {
    for (const sent of [run.close(), run.lease("mine"), run.putSnapshot(0), run.putCheckpoint(0)]) {
      assertRefused(await sent, "invalid_request", "runId")
    }
  }
  for (const sent of [own.compact(0), own.rewind(-1, 0), own.delete()]) assertRefused(await sent, "invalid_request", "runId")
  assert.equal((await branch.delete()).status, 200)
})

test("of appends that race a close, those that were accepted all come before the closing entry", async () => {
  const run = await newRun(server, 1)
  const send = () => numbered(20).map((entry) => run.try.append(entry))
  const [early, closing, late] = [send(), run.close(), send()]
  const answers = await Promise.all([...early, ...late])
  const refused = answers.filter((answer) => answer.status !== 200)
  for (const answer of refused) assertRefused(answer, "closed")
  assert.equal((await closing).lastSeq, 1 + answers.length - refused.length)
  assert.equal((await run.entries()).at(-1).eventType, "wakeline.run.closed")
})

test("a page says closed once its cursor is on the closing entry, and not before", async () => {
  const run = await newRun(server, 3)
  assert.equal((await run.read()).closed, undefined)
  await run.close()
  for (const query of [{ limit: 3 }, { beforeSeq: 3 }, { from: "earliest", limit: 1 }]) {
    assert.equal((await run.read(query)).closed, undefined, JSON.stringify(query))
  }
  for (const query of [{}, { limit: 4 }, { afterSeq: 2 }, { afterSeq: 3 }, { last: 1 }, { types: "none" }, { contains: "none" }]) {
    const { closed, done } = await run.read(query)
    assert.deepEqual([closed, done], [true, true], JSON.stringify(query))
  }
  assert.equal((await readPage(server, { runId: run.id })).closed, true)
})

test("a long poll is woken by a close that its filter hides, and is not held after it", { timeout: 20_000 }, async () => {
  const run = await newRun(server, 1)
  const held = run.read({ afterSeq: 0, types: "log", waitMs: 30_000 })
  await run.close()
  const { entries, closed, cursors } = await held
  assert.deepEqual([entries, closed], [[], true])
  assert.equal((await run.read({ ...position(cursors[0]), waitMs: 30_000 })).closed, true)
})

test("run subscriptions, live or late, end without an error after the closing entry; a prefix goes on", async (t) => {
  const run = await newRun(server, 2, "ending/")
  const [socket, scope] = [await connectSocket(t, server), { runId: run.id }]
  const [live, wide] = [await socket.replay({ scope }), await socket.replay({ scope: { prefix: "ending/" } })]
  await run.close()
  const cases = [
    [live, [0, 1, 2]],
    [socket.subscribe({ scope }), [0, 1, 2]],
    [socket.subscribe({ scope, types: "log" }), [0, 1]],
    [socket.subscribe({ scope, cursors: [await run.cursorAt(2)] }), []],
  ]
  for (const [subscription, expected] of cases) {
    await until(() => subscription.isEnded)
    assert.deepEqual([seqs(subscription.entries), subscription.error], [expected, undefined])
  }
  await newRun(server, 1, "ending/")
  await until(() => wide.entries.length === 4)
  assert.equal(wide.isEnded, false)
})

test("a subscription that is out of credit does not end before it has had every entry", async (t) => {
  const run = await newRun(server, 3)
  await run.close()
  const socket = await connectSocket(t, server)
  const subscription = socket.subscribe({ scope: { runId: run.id }, credit: 1, limit: 1 }, { stalled: true })
  await until(() => subscription.frames.length)
  await socket.call("info")
  assert.equal(subscription.isEnded, false)
  subscription.resume()
  await until(() => subscription.isEnded)
  assert.deepEqual(seqs(subscription.entries), [0, 1, 2, 3])
})

for (const [what, query, expected] of [["every entry", {}, [0, 1, 2]], ["no entry", { types: "none" }, []]]) {
  test(`an event stream that carries ${what} ends with closed, and its reconnect gets 204`, async (t) => {
    const run = await newRun(server, 2)
    const stream = await openEvents(t, server, run.id, { query })
    await run.close()
    await until(() => stream.isClosed)
    assert.deepEqual([seqs(stream.entries), stream.events.at(-1).event], [expected, "closed"])
    assert.equal((await openEvents(t, server, run.id, { query, headers: { "last-event-id": stream.lastEventId } })).status, 204)
  })
}

test("an event stream that was cut before the closing entry gets the rest when it comes back", async (t) => {
  const run = await newRun(server, 2)
  const first = await openEvents(t, server, run.id)
  await until(() => first.entries.length === 2)
  first.close()
  await run.close()
  const second = await openEvents(t, server, run.id, { headers: { "last-event-id": first.events[0].id } })
  await until(() => second.isClosed)
  assert.deepEqual([seqs(second.entries), second.events.at(-1).event], [[1, 2], "closed"])
})

test("a closed run can still be snapshotted and compacted whole, and still reads as closed", async (t) => {
  const run = await newRun(server, 2)
  await run.close("failed")
  await run.snapshotAndCompact(2)
  for (const query of [{ from: "earliest" }, { last: 5 }, position((await run.snapshot()).cursor)]) {
    const { entries, closed } = await run.read(query)
    assert.deepEqual([entries, closed], [[], true])
  }
  const subscription = (await connectSocket(t, server)).subscribe({ scope: { runId: run.id }, cursors: [await run.cursorAt(2)] })
  await until(() => subscription.isEnded)
  assert.deepEqual([subscription.error, (await run.close("failed")).status], [undefined, "duplicate"])
})
