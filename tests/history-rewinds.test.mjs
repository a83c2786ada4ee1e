// Rewinds, and restores from a copy of the files: what goes back, and how a cursor from the old history is told.

import assert from "node:assert/strict"
import { cpSync, readFileSync, rmSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"
import { followEveryWay } from "./support/follow.mjs"
import { assertSentBack, control, newRun, numbered, payloads, position } from "./support/history.mjs"
import { assertRefused, log, range, seqs } from "./support/http.mjs"
import { startServer, tempFolder, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"
import { openEvents } from "./support/sse.mjs"

const server = await startServer({ after })
const identity = (sourceSeq) => ({ sourceId: "worker", sourceSeq })
const restart = (own) => own.kill().then(() => own.start())

test("a rewind sets later entries aside, raises the generation, and their numbers are used again", async () => {
  const run = await newRun(server, 5)
  const kept = (await run.entries()).slice(0, 2)
  assert.deepEqual(await run.rewind(1, 0), { runId: run.id, generation: 1, afterSeq: 1 })
  assert.deepEqual(await run.entries(), kept)
  assert.deepEqual(await run.append(log("new"), { expectedSeq: 1 }), { status: "accepted", firstSeq: 2, lastSeq: 2, generation: 1 })
  assertRefused(await run.try.rewind(1, 0), "lineage_changed")
  assert.deepEqual(payloads(await run.entries()), [0, 1, "new"])
  await run.rewind(-1, 1)
  const { headSeq, generation } = await run.info()
  assert.deepEqual([headSeq, generation, await run.entries()], [-1, 2, []])
})

test("a rewind without a generation, past the head or of no run is refused", async () => {
  const run = await newRun(server, 3)
  assertRefused(await run.try.rewind(1), "invalid_request", "generation")
  for (const afterSeq of [3, -2, "1"]) assertRefused(await run.try.rewind(afterSeq, 0), "invalid_request", "afterSeq")
  assertRefused(await (await newRun(server)).try.rewind(-1, 0), "not_found")
  assert.equal((await run.info()).generation, 0)
})

test("every write for the old generation is refused, and for the new one is taken", async () => {
  const run = await newRun(server, 5)
  await run.rewind(3, 0)
  const writes = [
    (to, query) => to.append(log(4), query),
    (to, query) => to.lease("mine", {}, query),
    (to, query) => to.release({ fence: "mine", ...query }),
    (to, query) => to.putSnapshot(2, {}, query),
    (to, query) => to.putCheckpoint(2, {}, query),
    (to, query) => to.compact(1, query),
    (to, query) => to.deleteSnapshot(query),
    (to, query) => to.deleteCheckpoint(query),
    (to, query) => to.close("failed", query),
    (to, query) => to.delete(query),
  ]
  for (const write of writes) {
    const { rewind } = assertRefused(await write(run.try, { generation: 0 }), "lineage_changed")
    assert.deepEqual(rewind, { runId: run.id, generation: 1, afterSeq: 3 })
    await write(run, { generation: 1 })
  }
})

test("a rewind voids the lease and reopens a closed run, whose status goes back", async (t) => {
  const run = await newRun(server)
  await run.append(control({ status: "running" }))
  await run.lease("mine")
  await run.rewind(0, 0)
  assertRefused(await run.try.append(log(1), { fence: "mine" }), "fence_lost")
  await run.close("failed")
  const ended = await openEvents(t, server, run.id)
  await until(() => ended.isClosed)
  await run.rewind(0, 1)
  const { closed, status } = await run.info()
  assert.deepEqual([closed, status, (await run.read()).closed], [false, "running", undefined])
  const again = await openEvents(t, server, run.id, { headers: { "last-event-id": ended.lastEventId } })
  assert.equal((await until(() => again.error)).code, "lineage_changed")
  assert.equal((await run.close("succeeded")).status, "accepted")
})

test("status and health go back to each boundary in turn, also inside one append, below the floor and after a kill", async (t) => {
  const own = await startServer(t)
  const [run, compacted] = [await newRun(own), await newRun(own)]
  const entries = [log(0), control({ status: "a" }), control({ health: "slow" }), log(3), control({ status: "b" })]
  for (const each of [run, compacted]) await each.append([...entries, control({ status: "c", health: "fine" })])
  await compacted.snapshotAndCompact(3)
  await restart(own)
  for (const [generation, [afterSeq, ...expected]] of [[4, "b", "slow"], [3, "a", "slow"], [1, "a"], [0]].entries()) {
    for (const each of afterSeq < 3 ? [run] : [run, compacted]) {
      await each.rewind(afterSeq, generation)
      const { status, health } = await each.info()
      assert.deepEqual([status, health], [expected[0], expected[1]], `after ${afterSeq}`)
      await each.append(control({ status: "set aside", health: "set aside" }))
    }
  }
})

test("identities before the boundary stay, and those after it are free again, also after a kill", async (t) => {
  const own = await startServer(t)
  const run = await newRun(own)
  for (const index of range(4)) await run.append(log(index), identity(index))
  await run.rewind(1, 0)
  assert.equal((await run.append(log("other"), identity(3))).firstSeq, 2)
  await restart(own)
  assert.deepEqual(await run.append(log(1), identity(1)), { status: "duplicate", firstSeq: 1, lastSeq: 1, generation: 1 })
  assert.equal((await run.append(log("other"), identity(3))).status, "duplicate")
  assert.equal((await run.append(log(2), identity(2))).firstSeq, 3)
  await run.rewind(1, 1)
  assert.equal((await run.append(log(3), identity(3))).status, "accepted")
  assert.deepEqual(payloads(await run.entries()), [0, 1, 3])
})

test("an append that a rewind cut in two is not answered as a duplicate of entries that are gone", async () => {
  const run = await newRun(server)
  await run.append(numbered(4), identity(0))
  await run.rewind(1, 0)
  assertRefused(await run.try.append(numbered(4), { ...identity(0), generation: 0 }), "lineage_changed")
  assert.deepEqual(await run.append(numbered(4), identity(0)), { status: "accepted", firstSeq: 2, lastSeq: 5, generation: 1 })
  assert.deepEqual(payloads(await run.entries()), [0, 1, 0, 1, 2, 3])
})

test("snapshots past the boundary go for good, and those before it point into the new generation", async () => {
  const run = await newRun(server, 6)
  await run.putSnapshot(2)
  await run.putSnapshot(3, { projection: "late" })
  await run.putCheckpoint(5)
  await run.rewind(2, 0)
  await run.append(numbered(5, 3, "new"))
  assertRefused(await run.try.snapshot({ projection: "late" }), "not_found")
  assertRefused(await run.try.checkpoint(), "not_found")
  assert.deepEqual(seqs((await run.read(position((await run.snapshot()).cursor))).entries), range(5, 3))
  assert.equal((await run.putCheckpoint(3)).stored, true)
})

test("a compacted run is rewound only as far as a snapshot is left to cover what was deleted", async () => {
  const run = await newRun(server, 10)
  await run.putSnapshot(6)
  await run.compact(3)
  for (const afterSeq of [-1, 2, 3, 5]) assertRefused(await run.try.rewind(afterSeq, 0), "invalid_request", "afterSeq")
  await run.rewind(6, 0)
  await run.putSnapshot(3, { projection: "early" })
  await run.rewind(3, 1)
  const { resync } = assertRefused(await run.try.read(), "compacted")
  assert.deepEqual(resync, { runId: run.id, checkpointSeq: 3, generation: 2 })
})

test("what was set aside is still in an export, also once the floor has passed it", async () => {
  const run = await newRun(server, 2)
  await run.append(log("a road not taken"))
  await run.rewind(1, 0)
  await run.append(numbered(3, 2))
  await run.snapshotAndCompact(4)
  const file = join(tempFolder(), "export")
  assert.equal((await server.cli(["export", file])).code, 0)
  assert.ok(readFileSync(file).includes("a road not taken"))
})

test("a cursor of an earlier generation is told the lowest boundary since, on either side of it", async (t) => {
  const run = await newRun(server, 10)
  const [early, late] = [await run.cursorAt(0), await run.cursorAt(9)]
  for (const [generation, afterSeq] of [7, 3, 8, 5, 9].entries()) {
    await run.rewind(afterSeq, generation)
    await run.append(numbered(10))
  }
  for (const cursor of [early, late, { afterSeq: 4 }, { afterSeq: -1, generation: 0 }]) await assertSentBack(t, run, cursor, 5, 3)
  for (const [generation, lowest] of [[1, 3], [2, 5], [3, 5], [4, 9]]) {
    await assertSentBack(t, run, { afterSeq: 9, generation }, 5, lowest)
  }
  assertRefused(await run.try.read({ beforeSeq: 5, generation: 4 }), "lineage_changed")
  assert.equal((await run.read({ afterSeq: -1 })).entries.length, 20)
  assert.equal((await run.read({ ...position(early), generation: 5 })).entries.length, 19)
})

for (const afterSeq of [0, 2]) {
  test(`idle followers at 2 hear of a rewind to ${afterSeq} with no append to wake them`, async (t) => {
    const run = await newRun(server, 3)
    const followers = await followEveryWay(t, server, run.id)
    await until(() => followers.every((follower) => follower.entries.length === 3))
    const changes = await server.ok("GET", "/v1/changes")
    const rewind = await run.rewind(afterSeq, 0)
    for (const follower of followers) assert.deepEqual((await until(() => follower.error)).rewind, rewind)
    assert.deepEqual((await server.ok("GET", `/v1/changes?after=${encodeURIComponent(changes.next)}`)).runs, [await run.info()])
  })
}

test("while rewinds race with readers, no page or subscription mixes generations", async (t) => {
  const [run, socket] = [await newRun(server, 1), await connectSocket(t, server)]
  const [subscriptions, race] = [[], { isOver: false }]
  const read = async (query) => {
    do {
      const response = await run.try.read(query)
      if (response.status !== 200) assertRefused(response, "lineage_changed")
      const { entries = [], cursors } = response.json
      for (const entry of entries.slice(1)) assert.equal(entry.payload, cursors[0].generation)
    } while (!race.isOver)
  }
  const write = async () => {
    for (const generation of range(25)) {
      subscriptions.push(socket.subscribe({ scope: { runId: run.id }, limit: 5, credit: 1 }))
      await Promise.all(range(4).map(() => run.append(range(20).map(() => log(generation)))))
      await run.rewind(0, generation)
    }
  }
  await Promise.all([read({}), read({ last: 200 }), read({ from: "earliest" }), write().finally(() => (race.isOver = true))])
  for (const { frames, entries } of subscriptions) {
    for (const entry of entries.slice(1)) assert.equal(entry.payload, frames[0].cursor.generation)
  }
})

test("a cursor past the head, from an unknown generation or with another time is sent back to the start", async (t) => {
  const run = await newRun(server, 5)
  const cursor = await run.cursorAt(2)
  const strangers = [{ afterSeq: 5 }, { afterSeq: -1, generation: 1 }, { ...cursor, generation: 1 }, { ...cursor, atMs: 1 }]
  for (const stranger of strangers) assert.equal((await assertSentBack(t, run, stranger, 0, -1)).deleted, undefined)
  await assertSentBack(t, await newRun(server), { afterSeq: 0 }, 0, -1)
})

/** Copies the data folder of a server that was killed. Returns a function that puts the copy back. */
async function copyFiles(own) {
  const copy = join(tempFolder(), "copy")
  await own.kill()
  cpSync(own.data, copy, { recursive: true })
  await own.start()
  return async () => {
    await own.kill()
    rmSync(own.data, { recursive: true })
    cpSync(copy, own.data, { recursive: true })
    await own.start()
  }
}

test("copied at 100, read to 150, copied back and appended to 200: the follower is told, and one at 100 goes on", async (t) => {
  const own = await startServer(t)
  const [run, rewound] = [await newRun(own, 101), await newRun(own, 5)]
  const restore = await copyFiles(own)
  await run.append(numbered(50, 101, "lost"))
  await rewound.rewind(2, 0)
  const [safe, lost, ahead] = [await run.cursorAt(100), await run.cursorAt(150), await rewound.cursorAt(2)]
  const stream = await openEvents(t, own, run.id)
  await until(() => stream.entries.length === 151)
  await restore()

  await assertSentBack(t, run, lost, 0, -1)
  await run.append(numbered(100, 101, "new"))
  await assertSentBack(t, run, lost, 0, -1)
  await assertSentBack(t, rewound, ahead, 0, -1)
  const again = await openEvents(t, own, run.id, { headers: { "last-event-id": stream.lastEventId } })
  assert.deepEqual([(await until(() => again.error)).rewind.afterSeq, again.entries], [-1, []])
  assert.deepEqual(seqs((await run.read(position(safe))).entries), range(100, 101))
})

test("a rewind after a restore does not tell a follower of the lost history that its lost entries stand", async (t) => {
  const own = await startServer(t)
  const run = await newRun(own, 101)
  const restore = await copyFiles(own)
  await run.append(numbered(50, 101, "lost"))
  const lost = await run.cursorAt(150)
  await restore()
  await run.append(numbered(100, 101, "new"))
  await run.rewind(120, 0)
  await assertSentBack(t, run, lost, 1, -1)
})
