// Leases: who may write, the order of an append's checks, and what viewers see when a producer goes quiet.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { followEveryWay } from "./support/follow.mjs"
import { HOUR_MS, newRun, payloads } from "./support/history.mjs"
import { assertRefused, log, range } from "./support/http.mjs"
import { startServer, until } from "./support/server.mjs"

const server = await startServer({ after })
const [STALLED, OK] = [{ health: "stalled" }, { health: "ok" }]

async function lapse(run, fence) {
  await run.lease(fence, { ttlMs: 1 })
  await until(async () => (await run.info()).health === "stalled", "the lease to lapse")
}

test("a lease creates its run, and a retry renews it without writing an entry", async () => {
  const run = await newRun(server)
  const first = await run.lease("mine")
  assert.deepEqual([first.headSeq, first.generation, (await run.read()).exists], [-1, 0, true])
  assert.ok((await run.lease("mine", { ttlMs: 2 * HOUR_MS })).expiresAtMs >= first.expiresAtMs + HOUR_MS)
  assert.equal((await run.info()).headSeq, -1)
})

test("of many claimants at once one wins, and only a takeover displaces it", async () => {
  const run = await newRun(server)
  const answers = await Promise.all(range(10).map((index) => run.try.lease(`fence-${index}`)))
  const winner = `fence-${answers.findIndex((answer) => answer.status === 200)}`
  assert.equal(answers.filter((answer) => answer.json.error?.code === "fence_lost").length, 9)
  assert.ok(answers.every((answer) => !answer.text.includes(winner)))
  await run.append(log(0), { fence: winner })
  assert.equal((await run.lease("usurper", { takeover: true })).headSeq, 0)
  assertRefused(await run.try.lease(winner), "fence_lost")
  assertRefused(await run.try.release({ fence: winner }), "fence_lost")
  await run.append(log(1), { fence: "usurper" })
})

const WRITES = {
  "an append": (run, query) => run.append(log("new"), query),
  "a resend": (run, query) => run.append(log("first"), { sourceId: "worker", sourceSeq: 0, ...query }),
  "a snapshot": (run, query) => run.putSnapshot(0, {}, query),
  "retiring a snapshot": (run, query) => run.deleteSnapshot(query),
  "a checkpoint": (run, query) => run.putCheckpoint(0, {}, query),
  "retiring a checkpoint": (run, query) => run.deleteCheckpoint(query),
  "a close": (run, query) => run.close("failed", query),
}

for (const [what, write] of Object.entries(WRITES)) {
  test(`${what} needs the current fence while the run is claimed, lapsed or not, and none otherwise`, async () => {
    const run = await newRun(server)
    await WRITES["a resend"](run)
    const assertLost = async (...queries) => {
      for (const query of queries) assertRefused(await write(run.try, query), "fence_lost")
    }
    await assertLost({ fence: "old" })
    await run.lease("old")
    await run.lease("new", { takeover: true })
    await assertLost({}, { fence: "old" }, { fence: "ne" }, { fence: "" })
    await lapse(run, "new")
    await assertLost({}, { fence: "old" })
    await write(run, { fence: "new" })
  })
}

test("a lease that is given up frees the run, and its fence is then worth nothing", async () => {
  const run = await newRun(server, 1)
  await run.lease("mine")
  assertRefused(await run.try.release(), "invalid_request", "fence")
  assert.deepEqual([(await run.release({ fence: "mine" })).deleted, (await run.release({ fence: "mine" })).deleted], [true, false])
  assertRefused(await run.try.append(log(1), { fence: "mine" }), "fence_lost")
  assertRefused(await run.try.lease("mine", { renew: true }), "fence_lost")
  await run.append(log(1))
  await run.lease("next")
})

test("closing ends the lease, and its holder's resends are still duplicates", async () => {
  const [run, query] = [await newRun(server), { fence: "mine" }]
  await run.lease("mine")
  await WRITES["a resend"](run, query)
  await run.close("failed", query)
  for (const what of ["a resend", "a close"]) assert.equal((await WRITES[what](run, query)).status, "duplicate")
  assertRefused(await run.try.append(log("late"), query), "closed")
  await run.putSnapshot(1)
})

test("an append's checks come in order: generation, fence, duplicate, closed, expectedSeq", async () => {
  const run = await newRun(server)
  const [identity, wrong] = [{ sourceId: "worker", sourceSeq: 0 }, { expectedSeq: 50 }]
  const send = (query) => run.try.append(log("first"), { ...wrong, ...query })
  await run.append(log("first"), identity)
  await run.rewind(0, 0)
  await run.lease("mine")
  assertRefused(await send({ ...identity, generation: 0, fence: "other" }), "lineage_changed")
  assertRefused(await send({ ...identity, generation: 1, fence: "other" }), "fence_lost")
  assert.equal((await send({ ...identity, generation: 1, fence: "mine" })).json.status, "duplicate")
  assert.equal(assertRefused(await send({ fence: "mine" }), "sequence_conflict").headSeq, 0)
  await run.close("failed", { fence: "mine" })
  assertRefused(await send({ ...identity, generation: 0 }), "lineage_changed")
  assert.equal((await send(identity)).json.status, "duplicate")
  assertRefused(await send({}), "closed")
})

test("followers see stalled at each lapse, and ok when the lease is renewed or claimed by another", async (t) => {
  const run = await newRun(server)
  const followers = await followEveryWay(t, server, run.id)
  await lapse(run, "first")
  await run.lease("first", { renew: true })
  await run.lease("first")
  assert.equal((await run.info()).health, "ok")
  await lapse(run, "first")
  await run.lease("second")
  assertRefused(await run.try.append(log("late"), { fence: "first" }), "fence_lost")
  const entries = await run.entries()
  assert.deepEqual(payloads(entries), [STALLED, OK, STALLED, OK])
  assert.ok(entries.every((entry) => entry.eventType === "wakeline.run.health"))
  await until(() => followers.every((follower) => follower.entries.length === 4))
})

test("a lease lapses no sooner than it said, though a longer one was waiting first", async () => {
  const [patient, run] = [await newRun(server), await newRun(server)]
  await patient.lease("long")
  const { expiresAtMs } = await run.lease("short", { ttlMs: 200 })
  assert.ok((await run.read({ waitMs: 20_000 })).entries[0].emittedAtMs >= expiresAtMs)
  assert.deepEqual(await patient.entries(), [])
})

const ENDINGS = {
  renewed: (run) => run.lease("mine"),
  "taken over": (run) => run.lease("other", { takeover: true }),
  "given up": (run) => run.release({ fence: "mine" }),
  "ended by a close": (run) => run.close("succeeded", { fence: "mine" }),
  "voided by a rewind": (run) => run.rewind(0, 0),
  "deleted with its run": (run) => run.delete(),
}

test("a lease that was renewed, or ended in any way, writes nothing at its old deadline", async () => {
  const ended = []
  for (const [what, end] of Object.entries(ENDINGS)) {
    const run = await newRun(server, 1)
    await run.lease("mine", { ttlMs: 1000 })
    await end(run)
    ended.push([what, run, await run.info()])
  }
  const witness = await newRun(server)
  await witness.lease("later", { ttlMs: 1050 })
  await until(async () => (await witness.info()).health)
  for (const [what, run, info] of ended) assert.deepEqual(await run.info(), info, what)
})

test("a malformed claim is refused by its field, and creates no run", async () => {
  const run = await newRun(server)
  for (const fields of [{ ttlMs: 0 }, { ttlMs: -1 }, { ttlMs: 25 * HOUR_MS }, { ttlMs: "1s" }, { fence: "" }, { takeover: 1 }]) {
    assertRefused(await run.try.lease("mine", fields), "invalid_request", Object.keys(fields)[0])
  }
  assertRefused(await run.try.append(log(0), { fence: "mine" }), "fence_lost")
  assert.equal(await run.info(), undefined)
})

test("after a kill -9 leases still hold, lapse on time or at once, and no lapse is told twice", async (t) => {
  const own = await startServer(t)
  const [held, lapsed, running] = [await newRun(own), await newRun(own), await newRun(own)]
  const many = await Promise.all(range(30).map(() => newRun(own)))
  await held.lease("mine")
  await lapse(lapsed, "mine")
  await running.lease("mine", { ttlMs: 1500 })
  const leases = await Promise.all(many.map((run) => run.lease("mine", { ttlMs: 300 })))
  await own.kill()
  await until(() => leases.every(({ expiresAtMs }) => Date.now() > expiresAtMs))
  await own.start()
  await until(async () => (await running.info()).health)
  for (const run of [lapsed, running, ...many]) assert.deepEqual(payloads(await run.entries()), [STALLED])
  assertRefused(await held.try.lease("other"), "fence_lost")
  assert.equal((await held.append(log(0), { fence: "mine" })).firstSeq, 0)
  await lapsed.lease("mine")
  assert.deepEqual(payloads(await lapsed.entries()), [STALLED, OK])
})
