// Deleting runs, by hand and by retention, and how one run's trouble shows under a prefix.

import assert from "node:assert/strict"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"
import { followEveryWay } from "./support/follow.mjs"
import { assertSentBack, control, newRun, numbered, payloads } from "./support/history.mjs"
import { assertRefused, limits, log, readPage } from "./support/http.mjs"
import { runPath, startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"

const server = await startServer({ after })

test("a deleted run reads as absent, and its cursors are refused, also once the id is used again", async (t) => {
  const run = await newRun(server, 3)
  const elsewhere = { capability: await server.mint("--access", "write", "--workspace", "other") }
  await server.append(run.id, log("theirs"), {}, elsewhere)
  const cursor = await run.cursorAt(1)
  assert.deepEqual([(await run.delete()).deleted, (await run.delete()).deleted], [true, false])
  const { entries, exists } = await run.read()
  assert.deepEqual([entries, exists, await run.info()], [[], false, undefined])
  assert.equal((await assertSentBack(t, run, cursor, 1, -1)).deleted, true)
  assertRefused(await run.try.append(log("late"), { generation: 0 }), "lineage_changed")
  assert.deepEqual(await run.append(numbered(3, 0, "new")), { status: "accepted", firstSeq: 0, lastSeq: 2, generation: 1 })
  for (const old of [cursor, { afterSeq: 1 }]) assert.equal((await assertSentBack(t, run, old, 1, -1)).deleted, true)
  assertRefused(await run.try.delete({ generation: 0 }), "lineage_changed")
  assert.equal((await server.ok("GET", runPath(run.id, "entries"), elsewhere)).entries[0].payload, "theirs")
})

for (const [what, finish] of [["closed", (run) => run.close("failed")], ["claimed", (run) => run.lease("mine")]]) {
  test(`the id of a ${what} run that was deleted starts with nothing of the old one, also after a kill -9`, async (t) => {
    const own = await startServer(t)
    const [run, identity] = [await newRun(own), { sourceId: "worker", sourceSeq: 0 }]
    await run.append([control({ status: "running", health: "slow" }), log(1)], identity)
    await run.putCheckpoint(0)
    await run.snapshotAndCompact(0)
    await run.rewind(0, 0)
    await finish(run)
    const old = await run.info()
    await run.delete()
    await own.kill().then(() => own.start())
    assert.equal((await run.append(log("new"), identity)).generation, 2)
    const { closed, status, health, createdAtMs } = await run.info()
    assert.deepEqual([closed, status, health, payloads(await run.entries())], [false, undefined, undefined, ["new"]])
    assert.ok(createdAtMs > old.createdAtMs)
    for (const get of ["snapshot", "checkpoint"]) assertRefused(await run.try[get](), "not_found")
    await run.rewind(0, 2)
    assert.equal((await run.info()).status, undefined)
  })
}

test("idle followers and watchers of the listing hear of a deletion, and a new follower can wait for the id", async (t) => {
  const run = await newRun(server, 1)
  const followers = await followEveryWay(t, server, run.id)
  await until(() => followers.every((follower) => follower.entries.length))
  const { next } = await server.ok("GET", "/v1/changes")
  await run.delete()
  for (const follower of followers) assert.equal((await until(() => follower.error)).deleted, true)
  assert.equal((await server.ok("GET", `/v1/changes?after=${encodeURIComponent(next)}`)).relist, true)
  const waiting = await followEveryWay(t, server, run.id)
  await run.append(log("new"))
  for (const follower of waiting) assert.equal((await until(() => follower.entries[0])).payload, "new")
})

async function fourRuns(prefix) {
  const runs = await Promise.all([1, 2, 3, 4].map(() => newRun(server, 3, prefix)))
  const [compacted, rewound, deleted, healthy] = runs
  const trouble = () => Promise.all([compacted.snapshotAndCompact(2), rewound.rewind(0, 0), deleted.delete()])
  return { runs, healthy, trouble, scope: { prefix } }
}

const told = (refused) => refused.map(({ runId, error }) => [runId, error.code, error.deleted]).toSorted()

test("a page of a prefix lists the runs that it refuses, serves the rest, and can be told to leave them out", async () => {
  const { runs, healthy, trouble, scope } = await fourRuns("paged/")
  const cursors = await Promise.all(runs.map((run) => run.cursorAt(1)))
  await trouble()
  const page = await readPage(server, scope, { cursors })
  const ids = runs.map((run) => run.id)
  const expected = [[ids[0], "compacted", undefined], [ids[1], "lineage_changed", undefined], [ids[2], "lineage_changed", true]]
  assert.deepEqual(told(page.refused), expected)
  assert.deepEqual(page.entries.map((entry) => [entry.runId, entry.seq]), [[healthy.id, 2]])
  const rest = await readPage(server, scope, { except: ids.slice(0, 3) })
  assert.deepEqual([rest.refused, rest.done, rest.entries.length], [undefined, true, 3])
  assert.deepEqual(told((await readPage(server, scope)).refused), [expected[0]])
})

test("a subscription to a prefix hears of each refused run once, and goes on with the rest and with an id used again", async (t) => {
  const { runs, healthy, trouble, scope } = await fourRuns("followed/")
  const subscription = await (await connectSocket(t, server)).replay({ scope })
  await trouble()
  await until(() => subscription.refused.length === 2)
  await runs[1].append(numbered(5, 1, "unseen"))
  await runs[2].append(log("reborn"))
  await healthy.append(log("healthy"))
  await until(() => subscription.entries.length >= 14)
  assert.deepEqual(payloads(subscription.entries.slice(12)).toSorted(), ["healthy", "reborn"])
  assert.deepEqual(told(subscription.refused), [[runs[1].id, "lineage_changed", undefined], [runs[2].id, "lineage_changed", true]])
  assert.equal(subscription.isEnded, false)
})

test("deleted runs do not count against the runs that a scope may cover", async (t) => {
  const own = await startServer(t, { config: limits({ scope_runs: 2 }) })
  const subscription = await (await connectSocket(t, own)).replay({ scope: { prefix: "" } })
  for (const count of [1, 2, 3, 4]) {
    const run = await newRun(own, 1)
    await until(() => subscription.entries.length === count || subscription.isEnded)
    await run.delete()
    await until(() => subscription.refused.length === count || subscription.isEnded)
  }
  assert.deepEqual([subscription.error, (await readPage(own, { prefix: "" })).cursors], [undefined, []])
})

test("retention deletes a run once it has been closed that long, and spares open and reopened ones", async (t) => {
  const own = await startServer(t, { config: "retention_ms = 1500" })
  const [open, reopened, run] = [await newRun(own, 1), await newRun(own, 1), await newRun(own, 1)]
  await reopened.close()
  await reopened.rewind(0, 0)
  const [cursor, earliestMs] = [await run.cursorAt(0), Date.now() + 1500]
  await run.close()
  await own.kill().then(() => own.start())
  await until(async () => !(await run.info()), "the closed run to go")
  assert.ok(Date.now() >= earliestMs)
  assert.equal((await assertSentBack(t, run, cursor, 1, -1)).deleted, true)
  for (const kept of [open, reopened]) assert.deepEqual(payloads(await kept.entries()), [0])
})

test("a closed run stays by default, and goes when retention is set later", async (t) => {
  const own = await startServer(t, { config: "\n" })
  const [earlier, later] = [await newRun(own, 1), await newRun(own, 1)]
  await earlier.close()
  await own.kill().then(() => own.start())
  assert.equal((await earlier.entries()).length, 2)
  await own.kill()
  writeFileSync(join(own.folder, "wakeline.toml"), "retention_ms = 1")
  await own.start()
  await until(async () => !(await earlier.info()))
  await later.close()
  await until(async () => !(await later.info()))
})
