// What compaction and deletion do to the database file: the data goes, and its space is used again.

import assert from "node:assert/strict"
import { randomBytes } from "node:crypto"
import { readFileSync, readdirSync, rmSync } from "node:fs"
import { join } from "node:path"
import { test } from "node:test"
import { newRun, payloads } from "./support/history.mjs"
import { KIB, MIB, log, range } from "./support/http.mjs"
import { startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"

/** Random, so that compression cannot hide it. */
const noise = (bytes) => randomBytes((bytes * 3) / 4).toString("base64")

async function fill(run, mebibytes) {
  for (const _ of range(mebibytes)) await run.append(range(64).map(() => log(noise(16 * KIB))))
  return (await run.info()).headSeq
}

/** From the SQLite header of a database file: its size, and how much of that is not free. */
function measure(file) {
  const header = readFileSync(file)
  const [pageBytes, pages, freePages] = [header.readUInt16BE(16), header.readUInt32BE(28), header.readUInt32BE(36)]
  return { bytes: pages * pageBytes, usedBytes: (pages - freePages) * pageBytes }
}

const filesOf = (server) => readdirSync(server.data).map((name) => join(server.data, name))
const databaseOf = (server) => filesOf(server).find((file) => readFileSync(file).subarray(0, 6).toString() === "SQLite")
const holds = (server, text) => filesOf(server).some((file) => readFileSync(file).includes(text))

/** A backup is the way to see a live database with its log applied. */
function untilErased(server, mostBytes = 256 * KIB) {
  const file = join(server.folder, "probe")
  return until(async () => {
    rmSync(file, { force: true })
    assert.equal((await server.cli(["backup", file])).code, 0)
    return measure(file).usedBytes < mostBytes
  }, "the erasing to finish")
}

const REMOVALS = {
  compaction: (run, headSeq) => run.snapshotAndCompact(headSeq),
  deletion: (run) => run.delete(),
}

for (const [what, remove] of Object.entries(REMOVALS)) {
  test(`over rounds of filling and ${what} the database file stops growing`, async (t) => {
    const server = await startServer(t)
    const run = await newRun(server)
    for (const _ of range(5)) {
      await remove(run, await fill(run, 2))
      await untilErased(server)
    }
    await server.kill("SIGTERM")
    const { bytes } = measure(databaseOf(server))
    assert.ok(bytes < 3 * MIB, `${bytes} bytes`)
  })

  test(`${what} that a kill -9 interrupts holds at once, is finished after the restart, and spares newer entries`, async (t) => {
    const server = await startServer(t)
    const [run, neighbour] = [await newRun(server), await newRun(server, 3)]
    await remove(run, await fill(run, 24))
    await server.kill()
    await server.start()
    assert.deepEqual((await run.read({ last: 5 })).entries, [])
    await run.append(log("newer"))
    await untilErased(server)
    assert.deepEqual(payloads((await run.read({ from: "earliest" })).entries), ["newer"])
    assert.deepEqual(payloads(await neighbour.entries()), [0, 1, 2])
    assert.equal((await server.cli(["check"])).code, 0)
  })

  test(`after ${what} and a clean stop, no file in the data folder holds the entries' text`, async (t) => {
    const server = await startServer(t)
    const [run, text] = [await newRun(server), noise(48)]
    await fill(run, 1)
    await run.append(log(text))
    const headSeq = await fill(run, 1)
    await server.kill("SIGTERM")
    assert.ok(holds(server, text))
    await server.start()
    await remove(run, headSeq)
    await untilErased(server)
    await server.kill("SIGTERM")
    assert.ok(!holds(server, text), "the text is still on the disk")
  })
}

test("compaction into the middle of one large append frees the part before the floor", async (t) => {
  const server = await startServer(t)
  const run = await newRun(server)
  await run.snapshotAndCompact((await fill(run, 1)) - 1)
  await untilErased(server)
  assert.equal((await run.read({ from: "earliest" })).entries.length, 1)
})

test("deletion also erases snapshots, identities and what a rewind set aside", async (t) => {
  const server = await startServer(t)
  const run = await newRun(server, 1)
  await fill(run, 1)
  await run.rewind(0, 0)
  await run.putSnapshot(0, { state: noise(MIB) })
  await run.putCheckpoint(0, { state: noise(MIB) })
  const socket = await connectSocket(t, server)
  for (const _ of range(3)) {
    const sent = range(800).map(() => socket.call("append", { runId: run.id, sourceId: noise(240), sourceSeq: 0 }, log(0)))
    for (const { error } of await Promise.all(sent)) assert.equal(error, undefined)
  }
  await run.delete()
  await untilErased(server)
})
