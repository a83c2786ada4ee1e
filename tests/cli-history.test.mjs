// The commands that close, search and reshape a run, and what `tail` does when it meets their work.

import assert from "node:assert/strict"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"

import { launch, numbers, printed } from "./support/cli.mjs"
import { runPath, startServer } from "./support/server.mjs"

const server = await startServer({ after }, { config: "[limits]\nscan_bytes = 4096" })
const logs = (from, to) => numbers(from, to).replace(/^(?=\d)/gm, "[log] ")
const closing = (status) => `[wakeline.run.closed] {"status":"${status}"}\n`

async function ok(line, input) {
  const { code, stdout, stderr } = await server.cli(line.split(" "), { input })
  assert.equal(code, 0, stderr)
  return stdout
}
const answer = async (line, input) => JSON.parse(await ok(line, input))
const fill = (runId, last = 5) => ok(`append ${runId} --text`, numbers(0, last))

async function refused(line, message, { code = 1, ...options } = {}) {
  const result = await server.cli(line.split(" "), options)
  assert.deepEqual([result.code, result.stdout], [code, ""], result.stderr)
  assert.match(result.stderr, message)
}

async function compact(runId, seq) {
  await ok(`checkpoint ${runId} --put - --seq ${seq}`, "{}")
  return answer(`compact ${runId} --through ${seq}`)
}

/** A `tail` that has printed all of a new run of six entries. */
async function following(runId, ...flags) {
  await fill(runId)
  const tail = launch(server, ["tail", runId, ...flags])
  await printed(tail, flags.includes("--json") ? '"seq":5' : "[log] 5")
  return tail
}

test("close ends a tail, may be repeated, and allows no other outcome or entry", async () => {
  const tail = await following("over")
  assert.deepEqual(await answer("close over --status failed"), { status: "accepted", firstSeq: 6, lastSeq: 6, generation: 0 })
  const { code, stdout } = await tail.done
  assert.deepEqual({ code, stdout }, { code: 0, stdout: logs(0, 5) + closing("failed") })
  assert.equal((await answer("close over --status failed")).status, "duplicate")
  await refused("close over --status succeeded", /is closed/)
  await refused("append over --text", /is closed/, { input: "late" })
})

test("tail ends on a run that was already closed, whatever it leaves out", async () => {
  await fill("past")
  await ok("close past --status cancelled")
  assert.equal(await ok("tail past --types log"), logs(0, 5))
  assert.equal(await ok("tail past --types absent"), "")
  assert.equal(await ok("tail past --last 2"), logs(5, 5) + closing("cancelled"))
  assert.equal(await ok("tail past --last 2 --types log"), logs(4, 5))
  assert.equal(await ok("tail past --last 100"), logs(0, 5) + closing("cancelled"))
})

test("tail --last follows on from the newest entries", async () => {
  const tail = await following("newest", "--last", "2")
  await ok("append newest --text", "6")
  await ok("close newest --status succeeded")
  assert.equal((await tail.done).stdout, logs(4, 6) + closing("succeeded"))
})

test("tail --last prints as many as were asked for, when they are more than a page holds", async () => {
  await server.append("wide", Array.from({ length: 5 }, () => ({ eventType: "log", payload: "x".repeat(900_000) })))
  const lines = (await ok("tail wide --last 4 --no-follow --json")).trimEnd().split("\n")
  assert.deepEqual(lines.map((line) => JSON.parse(line).seq), [1, 2, 3, 4])
})

test("a snapshot is put from a file as Windows saves it, printed exactly, and deleted", async () => {
  await fill("kept")
  const named = "snapshot kept total --projection-version 1"
  writeFileSync(join(server.folder, "state.json"), Buffer.from('\ufeff{\r\n "n": 1.10 }\r\n', "utf16le"))
  assert.deepEqual(await answer(`${named} --put state.json --seq 3`), { stored: true, seq: 3, generation: 0 })
  assert.deepEqual(await answer(`${named} --put - --seq 2`, "0"), { stored: false, seq: 3, generation: 0 })
  await ok(`${named} --lineage other --put - --seq -1`, "7")
  assert.match(await ok(named), /"seq":3,.*"state":{"n":1\.10}}\n$/)
  await refused("snapshot kept total --projection-version 2", /not_found/)
  assert.equal((await answer(`${named} --delete`)).deleted, true)
  assert.equal((await answer(`${named} --delete`)).deleted, false)
  await refused(named, /not_found/)
  assert.equal((await answer(`${named} --lineage other`)).state, 7)
})

test("a checkpoint is for writers only, and takes the fence of a claimed run", async () => {
  await fill("private")
  await server.ok("PUT", runPath("private", "lease"), { body: { fence: "mine", ttlMs: 600_000 } })
  await refused("checkpoint private --put - --seq 4", /fence_lost/, { input: "[1]" })
  await ok("checkpoint private --put - --seq 4 --fence mine", "[1]")
  const { seq, state } = await answer("checkpoint private")
  assert.deepEqual({ seq, state }, { seq: 4, state: [1] })
  await refused("checkpoint private", /unauthorized/, { env: { WAKELINE_CAPABILITY: await server.mint("--access", "read") } })
  assert.equal((await answer("checkpoint private --delete --fence mine")).deleted, true)
})

test("after compact, tail skips nothing unless it is told where to start, and search says what it left out", async () => {
  await fill("short")
  assert.deepEqual(await compact("short", 2), { floorSeq: 2, generation: 0 })
  await refused("compact short --through 3", /checkpoint reaches only 2/)
  await refused("tail short", /--from earliest/)
  assert.equal(await ok("tail short --no-follow --from earliest"), logs(3, 5))
  assert.equal(await ok("tail short --no-follow --last 100"), logs(3, 5))
  const { stdout, stderr } = await server.cli(["search", "short", "4"])
  assert.equal(stdout, "4 [log] 4\n")
  assert.match(stderr, /through 2 were compacted/)
})

test("a tail that has kept up is not disturbed by a compaction", async () => {
  const tail = await following("ahead")
  await compact("ahead", 5)
  await ok("close ahead --status succeeded")
  const { code, stdout, stderr } = await tail.done
  assert.deepEqual({ code, stdout, stderr }, { code: 0, stdout: logs(0, 5) + closing("succeeded"), stderr: "" })
})

test("tail says what a rewind took back, and goes on from there", async () => {
  const tail = await following("again")
  assert.deepEqual(await answer("rewind again --after 2"), { runId: "again", generation: 1, afterSeq: 2 })
  await printed(tail, "after entry 2 no longer stands", "stderr")
  await ok("append again --text", "anew")
  await ok("close again --status succeeded")
  const { code, stdout } = await tail.done
  assert.deepEqual({ code, stdout }, { code: 0, stdout: `${logs(0, 5)}[log] anew\n${closing("succeeded")}` })
})

for (const [runId, flags, change, message] of [
  ["parsed", ["--json"], "rewind parsed --after 2", /was rewound/],
  ["gone", [], "delete gone", /was deleted/],
]) {
  test(`${["tail", ...flags].join(" ")} fails with the reason after ${change}`, async () => {
    const tail = await following(runId, ...flags)
    await ok(change)
    const { code, stderr } = await tail.done
    assert.equal(code, 1)
    assert.match(stderr, message)
  })
}

test("rewind reopens a closed run, and --generation keeps it from happening twice", async () => {
  await fill("reopened")
  await ok("close reopened --status failed")
  await ok("rewind reopened --after -1 --generation 0")
  await fill("reopened", 1)
  await refused("rewind reopened --after -1 --generation 0", /lineage_changed/)
  assert.equal(await ok("tail reopened --no-follow"), logs(0, 1))
})

test("delete frees a run's id, and may be repeated", async () => {
  await fill("reused")
  assert.deepEqual(await answer("delete reused"), { deleted: true, generation: 1 })
  assert.equal(await ok("runs --json --prefix reused"), "")
  assert.deepEqual(await answer("delete reused"), { deleted: false, generation: 1 })
  await fill("reused", 0)
  assert.equal(await ok("tail reused --no-follow"), logs(0, 0))
})

test("search goes through a run of many scans, in any case, and numbers what it finds", async () => {
  await ok("append hay --text", `Café first\n${numbers(1, 3000)}last CAFÉ\n`)
  await ok("append hay --type note", '{"at":"café"}')
  assert.equal(await ok("search hay café"), '0 [log] Café first\n3001 [log] last CAFÉ\n3002 [note] {"at":"café"}\n')
  assert.equal((await answer("search hay café --types note --json")).seq, 3002)
  assert.equal(await ok("search hay needle"), "")
})

await fill("intact")
const narrow = { env: { WAKELINE_CAPABILITY: await server.mint("--access", "write", "--run", "intact") } }
for (const [line, message, options] of [
  ["close intact", /--status/, { code: 2 }],
  ["close intact --status done", /succeeded, failed, cancelled/, { code: 2 }],
  ["close misspelt --status failed", /no such run/],
  ["search misspelt text", /no run misspelt/],
  ["tail intact --last 1 --from earliest", /cannot be used with/, { code: 2 }],
  ["checkpoint intact --put -", /--seq/, { code: 2 }],
  ["checkpoint intact --put missing.json --seq 1", /missing\.json/],
  ["checkpoint intact --put - --seq 1", /ends too soon/, { input: "{" }],
  ["checkpoint intact --put - --seq 6", /past the run's head/, { input: "{}" }],
  ["compact intact --through 2", /no snapshot or checkpoint/],
  ["rewind intact --after 6", /at most 5/],
  ["rewind intact --after 1", /unauthorized/, narrow],
  ["delete intact", /unauthorized/, narrow],
  ["delete intact --generation 3", /lineage_changed/],
]) {
  test(`wakeline ${line} says ${message}, and changes nothing`, async () => {
    await refused(line, message, options)
    assert.equal(await ok("tail intact --no-follow"), logs(0, 5))
  })
}
