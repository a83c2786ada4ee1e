// A disk that is full, or fails to sync, and then works again.

import assert from "node:assert/strict"
import { randomBytes } from "node:crypto"
import { test } from "node:test"

import { seeded, serverOnDisk } from "./support/disk.mjs"
import { KIB, log, logs, range, readPage } from "./support/http.mjs"
import { runPath, until } from "./support/server.mjs"

const FAULTS = { full: "is full", "sync-fails": "fails to sync" }

const WRITES = [
  ["POST", runPath("new", "entries"), log(0)],
  ["POST", runPath("kept", "close"), { status: "failed" }],
  ["PUT", runPath("kept", "lease"), { fence: "a-fence-of-some-length", ttlMs: 60_000 }],
  ["PUT", runPath("kept", "snapshots/view"), { projectionVersion: 1, seq: 2, state: "later" }],
  ["PUT", runPath("kept", "checkpoint"), { seq: 2, state: "private" }],
  ["POST", runPath("kept", "compact"), { throughSeq: 1 }],
  ["POST", runPath("kept", "rewind", { generation: 0 }), { afterSeq: 1 }],
  ["DELETE", runPath("kept")],
]

function assertFailed({ status, json, text }) {
  assert.equal(status, 503, text)
  assert.match(json.error.code, /^(unavailable|outcome_unknown)$/)
  assert.doesNotMatch(text, /sqlite|I\/O|disk is full|os error|no space|wakeline\.db/i)
}

const send = (server, sourceSeq) => {
  return server.request("POST", runPath("run", "entries", { sourceId: "s", sourceSeq }), { body: log(sourceSeq) })
}
const payloads = async (server) => (await server.entries("run")).map((entry) => entry.payload)

async function begin(t) {
  const { server, disk } = await serverOnDisk(t)
  await disk.boot()
  assert.equal((await send(server, 0)).status, 200)
  return { server, disk }
}

for (const [fault, story] of Object.entries(FAULTS)) {
  test(`while the disk ${story}, every kind of write fails and changes nothing; afterwards a resend lands once`, async (t) => {
    const { server, disk } = await begin(t)
    await server.append("kept", logs(3))
    await server.ok("PUT", runPath("kept", "snapshots/view"), { body: { projectionVersion: 1, seq: 1, state: "first" } })
    const paths = ["/v1/runs", runPath("kept", "entries"), runPath("kept", "snapshots/view", { projectionVersion: 1 })]
    const read = () => Promise.all(paths.map((path) => server.ok("GET", path)))
    const before = await read()
    const follower = readPage(server, { runId: "run" }, { cursors: [{ runId: "run", afterSeq: 0 }], waitMs: 30_000 })

    disk.set(fault, true)
    for (const response of await Promise.all([9, 9, 2, 1, 2].map((sourceSeq) => send(server, sourceSeq)))) assertFailed(response)
    for (const [method, path, body] of WRITES) assertFailed(await server.request(method, path, { body }))
    const { capabilityId } = await server.ok("GET", "/v1/info")
    assertFailed(await server.request("DELETE", `/v1/capabilities/${capabilityId}`))
    assert.deepEqual(await read(), before)
    await until(() => /I\/O|disk is full/.test(server.log), "the cause in the log")

    disk.set(fault, false)
    assert.equal((await send(server, 1)).json.firstSeq, 1)
    assert.deepEqual((await follower).entries.map((entry) => entry.payload), [1])
    for (const sourceSeq of [2, 2, 1]) assert.equal((await send(server, sourceSeq)).json.firstSeq, sourceSeq)
    await server.append("kept", log(3), { generation: 0, expectedSeq: 2 })

    await disk.cutPower(seeded(1), 0)
    await disk.boot()
    assert.deepEqual(await payloads(server), [0, 1, 2])
    assert.equal((await server.cli(["check"])).stdout, "ok: 2 runs, 7 entries\n")
  })

  test(`a disk that ${story} now and then, through checkpoints and up to a power cut, keeps each append once`, async (t) => {
    const { server, disk } = await begin(t)
    const before = disk.checkpointedAt
    let [count, failures, isFailing] = [1, 0, false]
    const flapping = setInterval(() => disk.set(fault, (isFailing = !isFailing)), 15)
    t.after(() => clearInterval(flapping))
    while (disk.checkpointedAt === before || failures < 5) {
      const body = { seq: 0, state: randomBytes(384 * KIB).toString("base64") }
      const responses = await Promise.all([send(server, count), server.request("PUT", runPath("run", "checkpoint"), { body })])
      failures += responses.filter(({ status }) => status !== 200).map(assertFailed).length
      if (responses[0].status === 200) count++
    }
    clearInterval(flapping)
    disk.set(fault, false)
    assert.equal((await send(server, count)).json.firstSeq, count)
    await disk.cutPower(seeded(1), 0.5)
    await disk.boot()
    assert.deepEqual(await payloads(server), range(count + 1))
    assert.equal((await server.cli(["check"])).code, 0)
  })
}

test("a server restarted on a full disk serves reads, and takes writes once there is room", async (t) => {
  const { server, disk } = await begin(t)
  disk.set("full", true)
  await server.kill()
  await disk.boot()
  assert.deepEqual(await payloads(server), [0])
  assertFailed(await send(server, 1))
  disk.set("full", false)
  assert.equal((await send(server, 1)).json.firstSeq, 1)
  await disk.cutPower(seeded(1), 0)
  await disk.boot()
  assert.deepEqual(await payloads(server), [0, 1])
})

test("an append whose sync failed is of unknown outcome: after a restart it may be there, and its resend says so", async (t) => {
  const { server, disk } = await begin(t)
  disk.set("sync-fails", true)
  assert.equal((await send(server, 1)).json.error.code, "outcome_unknown")
  await server.kill()
  disk.set("sync-fails", false)
  await disk.boot()
  const isThere = (await payloads(server)).includes(1)
  const { status, firstSeq } = (await send(server, 1)).json
  assert.deepEqual([status, firstSeq], [isThere ? "duplicate" : "accepted", 1])
  await disk.cutPower(seeded(1), 0)
  await disk.boot()
  assert.deepEqual(await payloads(server), [0, 1])
})

test("a commit that a crashed server never synced is not served by the next one while syncs still fail", async (t) => {
  const { server, disk } = await begin(t)
  disk.set("sync-fails", true)
  assertFailed(await send(server, 1))
  await server.kill()
  // Refusing to start, or to read, shows nothing and so is sound too.
  const shown = await disk.boot().then(() => payloads(server)).catch(() => [])
  await disk.cutPower(seeded(1), 0)
  disk.set("sync-fails", false)
  await disk.boot()
  assert.deepEqual((await payloads(server)).slice(0, shown.length), shown)
})
