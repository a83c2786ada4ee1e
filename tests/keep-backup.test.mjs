// `wakeline backup` and `wakeline restore`, and the manners that they share with `export`, `import` and `check`.

import assert from "node:assert/strict"
import { existsSync, readFileSync, readdirSync, statSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { test } from "node:test"

import { assertRefused, log, logs, range, readPage, readPages } from "./support/http.mjs"
import { fails, populate, readings, revoked, statusFor, succeeds, twinOf } from "./support/keep.mjs"
import { binary, runPath, start, startServer, until } from "./support/server.mjs"

for (const [save, load] of [["backup", "restore"], ["export", "import"]]) {
  test(`${save} under load holds one moment: all that was acknowledged before it, and no half of anything`, async (t) => {
    const server = await startServer(t)
    for (const index of range(4)) await server.append("bulk", range(500).map((at) => log(`${index}${at} `.repeat(200))))
    // One writer takes the runs in turn, so that any one moment holds its first so many appends.
    let [count, isDone] = [0, false]
    const write = async () => {
      for (;; count++) {
        if (isDone) return
        await server.append(`run/${count % 3}`, [log(count), log(count)])
      }
    }
    const copy = async () => {
      const least = await until(() => count >= 10 && count)
      await succeeds(server, [save, "copy"])
      return least
    }
    const [least] = await Promise.all([copy().finally(() => (isDone = true)), write()])

    const twin = await twinOf(t, server)
    await succeeds(twin, [load, join(server.folder, "copy")])
    await twin.start()
    const entries = (await readPages(twin, { prefix: "run/" })).flatMap((page) => page.entries)
    assert.ok(entries.length >= 2 * least)
    const payloads = entries.map((entry) => entry.payload).toSorted((a, b) => a - b)
    assert.deepEqual(payloads, range(entries.length / 2).flatMap((index) => [index, index]))
    assert.equal(await succeeds(twin, ["check"]), `ok: 4 runs, ${2000 + entries.length} entries\n`)
  })

  test(`${save} writes a private file, replaces one only when forced, and never the database`, async (t) => {
    const server = await startServer(t)
    await server.append("run", log(0))
    const path = join(server.folder, "copy")
    writeFileSync(path, "precious")
    await fails(server, [save, "copy"], /exists; --force/)
    assert.equal(readFileSync(path, "utf8"), "precious")
    await succeeds(server, [save, "copy", "--force"])
    assert.equal(statSync(path).mode & 0o777, 0o600)
    for (const name of ["wakeline.db", "wakeline.db-wal"]) {
      await fails(server, [save, "--force", join(server.data, name)], /part of the database/)
    }
    await fails(server, [save, "nowhere/copy"], /cannot write.*nowhere/)
    await fails(server, [save, "second", "--data", "mistyped"], /no such file/)
    assert.deepEqual(readdirSync(server.folder).toSorted(), ["copy", "wakeline-data"])
  })
}

test("a restore is refused beside a running server; then it brings back every read, and keeps later revocations", async (t) => {
  const server = await startServer(t)
  await populate(server)
  const [early, before] = [await revoked(server), await readings(server)]
  await succeeds(server, ["backup", "backup.db"])
  const backup = readFileSync(join(server.folder, "backup.db"))
  const late = await revoked(server)
  await server.append("never", log("after the backup"))
  await server.ok("DELETE", runPath("plain"))

  await fails(server, ["restore", "backup.db"], /nothing was restored.*server is using it/)
  await server.kill()
  const { code, stderr } = await server.cli(["restore", "backup.db"])
  assert.equal(code, 0, stderr)
  const [, kept] = /kept as (\S+);/.exec(stderr)
  assert.match(await succeeds(server, ["export", "--database", kept]), /after the backup/)
  assert.ok(readFileSync(join(server.folder, "backup.db")).equals(backup))

  await server.start()
  assert.deepEqual(await readings(server), before)
  assert.deepEqual([await statusFor(server, early), await statusFor(server, late)], [401, 401])
})

test("a follower that was ahead of the backup is told, before and after its numbers are used again", async (t) => {
  const server = await startServer(t)
  const scope = { runId: "run" }
  await server.append("run", logs(100))
  const within = await readPage(server, scope)
  await succeeds(server, ["backup", "backup.db"])
  await server.append("run", logs(50))
  await server.append("later", log(0))
  const ahead = [await readPage(server, scope), await readPage(server, { runId: "later" })]
  await server.kill("SIGTERM")
  await succeeds(server, ["restore", "backup.db"])
  await server.start()

  for (const added of [0, 100]) {
    for (const { runId, ...cursor } of ahead.flatMap((page) => page.cursors)) {
      if (added) await server.append(runId, logs(added))
      const { rewind } = assertRefused(await server.request("GET", runPath(runId, "entries", cursor)), "lineage_changed")
      assert.deepEqual(rewind, { runId, generation: 0, afterSeq: -1 })
    }
    assert.equal((await readPage(server, scope, { cursors: within.cursors })).entries.length, added)
  }
})

test("a file that is no backup is refused; a real one replaces even a ruined database, with a warning", async (t) => {
  const server = await startServer(t)
  await server.append("run", log("saved"))
  await succeeds(server, ["backup", "backup.db"])
  await succeeds(server, ["export", "export.jsonl"])
  await server.kill("SIGTERM")
  const database = join(server.data, "wakeline.db")
  const before = readFileSync(database)
  writeFileSync(join(server.folder, "empty"), "")
  writeFileSync(join(server.folder, "half"), readFileSync(join(server.folder, "backup.db")).subarray(0, before.length / 2))
  for (const name of ["missing", "empty", "half", "export.jsonl"]) {
    await fails(server, ["restore", name], new RegExp(`nothing was restored.*${name}`))
    assert.ok(readFileSync(database).equals(before))
  }

  writeFileSync(database, "ruined".repeat(1000))
  const { code, stderr } = await server.cli(["restore", "backup.db"])
  assert.equal(code, 0, stderr)
  assert.match(stderr, /more revocations.*keys rotate/)
  await server.start()
  assert.equal((await server.entries("run"))[0].payload, "saved")
})

test("progress shows on a terminal, and nowhere else", async (t) => {
  const server = await startServer(t)
  for (const index of range(3)) await server.append("run", logs(1000 + index))
  const commands = (to) => [
    ["check"],
    ["backup", `${to}.db`],
    ["export", `${to}.jsonl`],
    ["restore", `${to}.db`, "--data", `${to}-restored`],
    ["import", `${to}.jsonl`, "--data", `${to}-imported`],
  ]
  for (const args of commands("piped")) {
    const { stdout, stderr } = await server.cli(args, { env: { TERM: "xterm" } })
    assert.match(stdout, /^[a-z :]+ 1 run, 3003 entries\n$/)
    assert.equal(stderr, "")
  }
  const onTerminal = ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", binary]
  for (const args of commands("shown")) {
    const { stdout } = await start("python3", [...onTerminal, ...args], { cwd: server.folder, env: { TERM: "xterm" } }).done
    assert.match(stdout, /\d%.* 1 run, 3003 entries\r\n$/s, args[0])
  }
  assert.ok(existsSync(join(server.folder, "shown-imported/wakeline.db")))
})
