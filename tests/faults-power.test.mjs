// Power cuts under load. POWER_CUTS sets how many. POWER_SEED sets the choices, though not how the threads interleave.

import assert from "node:assert/strict"
import { randomBytes } from "node:crypto"
import { test } from "node:test"

import { seeded, serverOnDisk } from "./support/disk.mjs"
import { KIB, log, range, readPage, readPages } from "./support/http.mjs"
import { runPath, until } from "./support/server.mjs"

const CUTS = Number(process.env.POWER_CUTS ?? 40)
const SEED = process.env.POWER_SEED ?? "1"
const WRITERS = 6
const RUNS = 4
const SCOPE = { prefix: "run/" }
/** How much of what was not synced reaches the disk. */
const SHARES = [0, 0.5, 0.9, 0.99, 1]

const place = ({ runId, seq }) => `${runId} ${seq}`
const noise = (bytes) => randomBytes(bytes).toString("base64")

/** Writers and a follower, and all that the server has told them. Each append is two entries. */
class Clients {
  appends = []
  acknowledged = 0
  shown = []
  #cursors = []
  #checked = { appends: 0, shown: 0, cursors: [] }
  #server
  #random

  constructor(server, random) {
    this.#server = server
    this.#random = random
  }

  async #send(append) {
    const { runId, sourceSeq, text } = append
    const reply = await this.#server.append(runId, [log([sourceSeq, text]), log([sourceSeq])], { sourceId: "load", sourceSeq })
    append.firstSeq ??= reply.firstSeq
    this.acknowledged++
    return reply
  }

  #write() {
    const [sourceSeq, bytes] = [this.appends.length, this.#random() < 0.05 ? 6 * KIB : 30]
    this.appends.push({ runId: `run/${Math.floor(this.#random() * RUNS)}`, sourceSeq, text: noise(bytes) })
    return this.#send(this.appends.at(-1))
  }

  async follow(waitMs) {
    const page = await readPage(this.#server, SCOPE, { cursors: this.#cursors, limit: 1024, waitMs })
    assert.deepEqual(page.refused ?? [], [], "lost: the follower's place")
    this.shown.push(...page.entries)
    this.#cursors = page.cursors
  }

  /** Goes on until the server is gone. Replacing one large state fills the log, and leaves the database small. */
  async load({ isHeavy } = {}) {
    const fill = () => this.#server.ok("PUT", runPath("ballast", "checkpoint"), { body: { seq: 0, state: noise(768 * KIB) } })
    const steps = [...range(WRITERS).map(() => () => this.#write()), () => this.follow(5000), ...(isHeavy ? [fill] : [])]
    const repeat = async (step) => {
      try {
        for (;;) await step()
      } catch (error) {
        if (!/^(fetch failed|terminated)$/.test(error.message)) throw error
      }
    }
    await Promise.all(steps.map(repeat))
  }

  /** Compares the journal with what they were told: all of it, or what is new since the last time. */
  async verify(from = this.#checked) {
    const appends = this.appends.slice(from.appends)
    const read = async () => {
      const pages = await readPages(this.#server, SCOPE, { cursors: from.cursors, limit: 1024 })
      assert.deepEqual(pages.flatMap((page) => page.refused ?? []), [], "lost: entries that had survived an earlier cut")
      const entries = pages.flatMap((page) => page.entries)
      const stored = new Map(entries.map((entry) => [place(entry), entry]))
      for (const { runId, firstSeq: seq, sourceSeq, text } of appends.filter((append) => "firstSeq" in append)) {
        const payloads = [seq, seq + 1].map((at) => stored.get(place({ runId, seq: at }))?.payload)
        assert.deepEqual(payloads, [[sourceSeq, text], [sourceSeq]], `lost: acknowledged append ${sourceSeq}`)
      }
      return { entries, stored, cursors: pages.at(-1).cursors }
    }
    const { stored } = await read()
    for (const entry of this.shown.slice(from.shown)) {
      assert.deepEqual(stored.get(place(entry)), entry, `lost: ${place(entry)}, which the follower was shown`)
    }

    for (const append of appends.filter((sent) => "firstSeq" in sent).slice(-3)) {
      const { status, firstSeq } = await this.#send(append)
      assert.deepEqual([status, firstSeq], ["duplicate", append.firstSeq])
    }
    await Promise.all(appends.filter((append) => !("firstSeq" in append)).map((append) => this.#send(append)))
    const { entries, cursors } = await read()
    assert.equal(entries.length, 2 * appends.length, "each append is there once")
    await until(() => this.follow().then(() => this.shown.length >= 2 * this.appends.length))
    this.#checked = { appends: this.appends.length, shown: this.shown.length, cursors }
  }
}

/** Runs the load until `moment` resolves, then has the server die at its next sync of `file`, or at once. */
async function dieAt({ server, disk, clients }, moment, { file, isHeavy } = {}) {
  const die = () => (file ? disk.set(`die-in-${file}`, true) : server.kill())
  await Promise.all([clients.load({ isHeavy }), moment.then(die)])
  await server.kill()
  if (!file) return
  disk.set(`die-in-${file}`, false)
  disk.assertRecordIsWhole()
}

function someAppends({ clients, random }) {
  const goal = clients.acknowledged + 1 + random() * 30
  return until(() => clients.acknowledged >= goal)
}

const anywhere = (world) => dieAt(world, someAppends(world))
const inCommit = (world) => dieAt(world, someAppends(world), { file: "wal" })
const inCheckpoint = (world) => dieAt(world, someAppends(world), { file: "db", isHeavy: true })

function whileTheLogIsReused(world) {
  const before = world.disk.checkpointedAt
  const checkpoint = until(() => world.disk.checkpointedAt !== before, "a checkpoint", 120_000)
  return dieAt(world, checkpoint.then(() => someAppends(world)), { file: "wal", isHeavy: true })
}

async function inRecovery(world) {
  await inCommit(world)
  await world.disk.cutPower(world.random, 0.9)
  world.disk.set("die-in-db", true)
  await assert.rejects(world.disk.boot(), /did not start/)
  world.disk.set("die-in-db", false)
}

/** A crash leaves a commit in the kernel's cache only, where the next server finds it and may show it. */
async function afterACrash(world) {
  await inCommit(world)
  await world.disk.boot()
  await world.clients.follow()
}

const LIGHT = [anywhere, inCommit, inRecovery, anywhere, inCommit, afterACrash, anywhere, inCommit, anywhere]
const MOMENTS = [...LIGHT, inCheckpoint, ...LIGHT, whileTheLogIsReused]

async function begin(t) {
  const random = seeded(SEED)
  const { server, disk } = await serverOnDisk(t)
  await disk.boot()
  await server.append("ballast", log(0))
  return { server, disk, random, clients: new Clients(server, random) }
}

async function cut(world, moment, share) {
  await moment(world)
  const unsynced = await world.disk.cutPower(world.random, share)
  await world.disk.boot()
  await world.clients.verify()
  return unsynced
}

test(`${CUTS} power cuts lose nothing that was acknowledged or shown, repeat nothing, and leave a sound database`, async (t) => {
  const world = await begin(t)
  const { server, clients, random } = world
  const hits = { db: 0, wal: 0 }
  for (const index of range(CUTS)) {
    const [moment, share] = [MOMENTS[index % MOMENTS.length], SHARES[Math.floor(random() * SHARES.length)]]
    const unsynced = await cut(world, moment, share).catch((cause) => {
      throw new Error(`cut ${index} (${moment.name}, share ${share}, POWER_SEED=${SEED}): ${cause.message}`, { cause })
    })
    for (const file of ["db", "wal"]) hits[file] += Math.sign(unsynced[file])
  }
  t.diagnostic(`${clients.appends.length} appends; cuts that met unsynced writes: ${JSON.stringify(hits)}`)
  assert.ok(hits.db >= Math.floor(CUTS / 20) && hits.wal >= Math.floor(CUTS / 4))

  await clients.verify({ appends: 0, shown: 0, cursors: [] })
  const count = 2 * clients.appends.length
  assert.deepEqual([clients.shown.length, new Set(clients.shown.map(place)).size], [count, count])
  const { code, stdout, stderr } = await server.cli(["check"])
  assert.deepEqual([code, stdout, stderr], [0, `ok: ${RUNS + 1} runs, ${count + 1} entries\n`, ""])
})

test("with syncing turned off, the same cuts and checks find a loss", async (t) => {
  const world = await begin(t)
  world.disk.set("sync-lies", true)
  await assert.rejects(cut(world, inCommit, 0), /lost: acknowledged append/)
})
