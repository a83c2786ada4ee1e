// `wakeline export` and `wakeline import`.

import assert from "node:assert/strict"
import { existsSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"

import { log, logs, range, readPages } from "./support/http.mjs"
import { FENCE, TOKENS, fails, populate, readings, revoked, statusFor, succeeds, twinOf } from "./support/keep.mjs"
import { runPath, startServer, until } from "./support/server.mjs"

const source = await startServer({ after })
const other = await populate(source)
const dead = await revoked(source)
const file = join(source.folder, "export.jsonl")
const summary = await succeeds(source, ["export", file])
const text = readFileSync(file, "utf8")
const lines = text.trimEnd().split("\n")
const joined = (some) => `${some.join("\n")}\n`

async function imported(t) {
  const target = await twinOf(t, source)
  assert.equal(await succeeds(target, ["import", file]), summary.replace("exported", "imported"))
  await target.start()
  return target
}

test("after an export and an import, every read of every run in every workspace gives the same bytes", async (t) => {
  const target = await imported(t)
  assert.equal(summary, "exported 10 runs, 916 entries\n")
  for (const capability of [source.capability, other]) {
    assert.deepEqual(await readings(target, capability), await readings(source, capability))
  }
  for (const path of [runPath("exact", "entries"), runPath("exact", "checkpoint")]) {
    assert.ok((await target.request("GET", path)).text.includes(TOKENS))
  }
  assert.equal(await succeeds(target, ["check"]), summary.replace("exported", "ok:"))
})

test("cursors, producer identities, closings, leases and revocations from before the export hold after it", async (t) => {
  const target = await imported(t)
  const { cursors } = (await readPages(source, { runId: "rewound" })).at(-1)
  await target.append("rewound", log("after the move"))
  const [{ entries }] = await readPages(target, { runId: "rewound" }, { cursors })
  assert.deepEqual(entries.map((entry) => entry.payload), ["after the move"])

  const from = (sourceSeq) => ({ sourceId: 'pro"ducer/é', sourceSeq })
  const cases = [
    ["plain", logs(2), from(1), "duplicate 2"],
    ["plain", logs(3), from(1), "idempotency_conflict"],
    ["plain", logs(2), from(3), "accepted 6"],
    ["compacted", log("erased whole"), from(0), "duplicate 0"],
    ["rewound", log("set aside whole"), from(1), "accepted 3"],
    ["reborn", log("erased with its run"), from(0), "accepted 1"],
    ["deleted", log(0), { generation: 0 }, "lineage_changed"],
    ["closed", log("done"), from(0), "duplicate 0"],
    ["closed", log(0), {}, "closed"],
    ["leased", log(0), {}, "fence_lost"],
    ["leased", log(0), { fence: FENCE }, "accepted 0"],
  ]
  for (const [runId, body, query, wanted] of cases) {
    const { json } = await target.request("POST", runPath(runId, "entries", query), { body })
    assert.equal(json.error?.code ?? `${json.status} ${json.firstSeq}`, wanted, runId)
  }
  assert.equal(await statusFor(target, dead), 401)
})

test("a lease that lapses in transit is reported by the new server", async (t) => {
  const old = await startServer(t)
  await old.ok("PUT", runPath("run", "lease"), { body: { fence: FENCE, ttlMs: 1000 } })
  await old.kill()
  const target = await twinOf(t, old)
  await succeeds(target, ["import"], { input: await succeeds(old, ["export"]) })
  await target.start()
  await until(async () => (await target.entries("run")).length > 0)
  assert.deepEqual((await target.entries("run")).map((entry) => entry.payload), [{ health: "stalled" }])
})

test("an export has what rewinds set aside, also at second hand, and nothing that was compacted or deleted", async (t) => {
  for (const exported of [text, await succeeds(await imported(t), ["export"])]) {
    assert.deepEqual(exported.match(/set aside[\w ]*/g), ["set aside in part", "set aside whole", "set aside later"])
    assert.doesNotMatch(exported, /erased/)
    for (const line of exported.trimEnd().split("\n")) JSON.parse(line)
  }
})

test("an export that is cut off or altered is refused, and the target stays as it was", async (t) => {
  const target = await startServer(t)
  await target.append("its own", log(0))
  await target.kill("SIGTERM")
  const before = await succeeds(target, ["export"])
  const cases = [
    ["", /not a Wakeline export/],
    [joined([JSON.stringify(log(0))]), /not a Wakeline export/],
    [text.replace('"wakelineExport":1', '"wakelineExport":99'), /format 99/],
    ...[1, 2, lines.length >> 1, lines.length - 1].map((count) => [joined(lines.slice(0, count)), /cut off/]),
    ...[text.length >> 1, -3].map((end) => [text.slice(0, end), /cut off/]),
    [Buffer.from(text).subarray(0, Buffer.from(text).indexOf("😀") + 2), /cut off/],
    [text.replace("new life", "new wife"), /altered/],
    [text.replace("9007199254740993", "9007199254740992"), /altered/],
    [joined(lines.filter((line) => !line.startsWith('{"timer"'))), /altered/],
    [joined(lines.toSpliced(3, 1)), /line 4: entries are missing/],
    [joined(lines.toSpliced(3, 0, lines[3])), /line 5: .*repeated/],
    [text + text, /more after/],
  ]
  for (const [input, words] of cases) {
    const { stderr } = await fails(target, ["import"], words, { input })
    assert.match(stderr, /nothing was imported/)
    assert.equal(await succeeds(target, ["export"]), before)
  }
})

test("a long export that lacks only its last line leaves no database where there was none", async (t) => {
  const server = await startServer(t)
  for (const index of range(10)) await server.append(`run/${index % 3}`, range(600).map((at) => log(`${at} `.repeat(250))))
  const whole = await succeeds(server, ["export"])
  await fails(server, ["import", "--data", "new"], /cut off/, { input: whole.slice(0, whole.lastIndexOf('{"end"')) })
  assert.ok(!existsSync(join(server.folder, "new/wakeline.db")))
  assert.equal(await succeeds(server, ["import", "--data", "new"], { input: whole }), "imported 3 runs, 6000 entries\n")
  assert.ok((await succeeds(server, ["export", "--data", "new"])) === whole)
})

test("an import adds to the runs that are there, but not beside a running server, nor over a run", async (t) => {
  const target = await startServer(t)
  await target.append("its own", log("stays"))
  const itsOwnDead = await revoked(target)
  await fails(target, ["import", file], /server is using it/)
  await target.kill()
  await succeeds(target, ["import", file])
  await fails(target, ["import", file], /already has.*"plain"/)
  await target.start()
  assert.equal((await target.entries("its own"))[0].payload, "stays")
  assert.deepEqual(await target.entries("plain"), await source.entries("plain"))
  assert.equal(await statusFor(target, itsOwnDead), 401)
})

test("an export that Windows has saved again imports the same", async () => {
  const windows = `\ufeff${text.replaceAll("\n", "\r\n")}\r\n`
  for (const encoding of ["utf8", "utf16le"]) {
    writeFileSync(join(source.folder, "saved.jsonl"), windows, encoding)
    await succeeds(source, ["import", "--data", encoding, "saved.jsonl"])
    const again = await succeeds(source, ["export", "--data", encoding])
    assert.ok(again.includes(lines.find((line) => line.includes(TOKENS))))
  }
})
