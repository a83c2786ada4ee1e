// A database file that was damaged while its server was stopped.

import assert from "node:assert/strict"
import { existsSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"

import { assertRefused, log, range } from "./support/http.mjs"
import { fails, succeeds, twinOf } from "./support/keep.mjs"
import { runPath, startServer } from "./support/server.mjs"

const USER_VERSION_AT = 60
const ENTRIES = runPath("hurt", "entries")
const SNAPSHOT = runPath("hurt", "snapshots/view", { projectionVersion: 1 })

const source = await startServer({ after })
await source.append("sound", log("untouched"))
// Small appends are stored as they are, so their text can be found in the file.
for (const index of range(60)) await source.append("hurt", log(`entry ${index} ${"x".repeat(1000)}`))
await source.ok("PUT", runPath("hurt", "snapshots/view"), { body: { projectionVersion: 1, seq: 59, state: "planted state" } })
await source.kill("SIGTERM")
const sound = readFileSync(join(source.data, "wakeline.db"))
const pageBytes = sound.readUInt16BE(16)

function offsetOf(text) {
  assert.ok(sound.includes(text) && sound.indexOf(text) === sound.lastIndexOf(text), `${text} is in the file once`)
  return sound.indexOf(text)
}

const overwritten = (value, from, count) => Buffer.from(sound).fill(value, from, from + count)
const flipped = (text) => overwritten(text.charCodeAt(0) ^ 1, offsetOf(text), 1)
const pageOf = (text) => offsetOf(text) - (offsetOf(text) % pageBytes)

/** With `read`, the server starts and refuses that. Without, it refuses to start. */
const DAMAGE = {
  "a flipped bit in an entry": { bytes: flipped("entry 30 "), words: /"hurt".*damaged/, read: ENTRIES },
  "a flipped bit in a snapshot": { bytes: flipped("planted state"), words: /"hurt".*snapshot.*damaged/, read: SNAPSHOT },
  "a zeroed page": { bytes: overwritten(0, pageOf("entry 30 "), pageBytes), words: /damaged/, read: ENTRIES },
  "a zeroed first page": { bytes: overwritten(0, 0, pageBytes), words: /damaged|not a (Wakeline )?database/ },
  "a file cut in half": { bytes: sound.subarray(0, sound.length / 2), words: /damaged/ },
  "a file cut to nothing": { bytes: Buffer.alloc(0), words: /empty/ },
  "a newer format": { bytes: overwritten(99, USER_VERSION_AT + 3, 1), words: /format 99, from a newer Wakeline/ },
}

async function serverWith(t, bytes) {
  const server = await twinOf(t, source)
  const path = join(server.data, "wakeline.db")
  writeFileSync(path, bytes)
  return { server, path }
}

for (const [name, { bytes, words, read }] of Object.entries(DAMAGE)) {
  test(`${name} is named by check, backup, export and restore, which write nothing`, async (t) => {
    const { server, path } = await serverWith(t, bytes)
    for (const args of [["check"], ["backup", "copy"], ["export", "copy"], ["restore", path, "--database", "copy"]]) {
      await fails(server, args, words)
      assert.ok(!existsSync(join(server.folder, "copy")))
    }
    const { stdout } = await fails(server, ["export"], words)
    await fails(server, ["import", "--data", "new"], /nothing was imported/, { input: stdout })
    assert.ok(readFileSync(path).equals(bytes))
  })

  test(`${name} is refused by the server, and neither skipped nor reset`, async (t) => {
    const { server, path } = await serverWith(t, bytes)
    if (!read) {
      await assert.rejects(server.start(), words)
      return assert.ok(readFileSync(path).equals(bytes))
    }
    await server.start()
    const { message } = assertRefused(await server.request("GET", read), "unavailable")
    assert.match(message, /damaged.*wakeline check/)
    assert.doesNotMatch(message, /sqlite|malformed/i)
    assert.equal((await server.entries("sound"))[0].payload, "untouched")
    await server.kill("SIGTERM")
    await fails(server, ["check"], words)
  })
}

test("entries are not compacted away in favour of a snapshot that is damaged", async (t) => {
  const { server } = await serverWith(t, flipped("planted state"))
  await server.start()
  const { status, text } = await server.request("POST", runPath("hurt", "compact"), { body: { throughSeq: 10 } })
  assert.notEqual(status, 200, text)
  assert.equal((await server.entries("hurt")).length, 60)
})

test("the same file without damage passes", async (t) => {
  const { server } = await serverWith(t, sound)
  assert.equal(await succeeds(server, ["check"]), "ok: 2 runs, 61 entries\n")
})
