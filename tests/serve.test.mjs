// `wakeline serve`: starting, refusing to start, and stopping.

import assert from "node:assert/strict"
import { existsSync, mkdirSync, readFileSync, readdirSync, statSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { test } from "node:test"
import { MIB, assertRefused, log, logs, openTcp, range } from "./support/http.mjs"
import { binary, runPath, start, startServer, tempFolder, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"
import { openEvents } from "./support/sse.mjs"

const ANY_PORT = ["--listen", "127.0.0.1:0"]

/** Runs a server until it is ready or has given up, and returns all that it printed. */
async function tryServe(args, { cwd = tempFolder(), config, env } = {}) {
  if (config !== undefined) writeFileSync(join(cwd, "settings.toml"), config)
  const flags = config === undefined ? args : [...args, "--config", "settings.toml"]
  const { child, output, done } = start(binary, ["serve", ...flags], { cwd, env })
  await until(() => output.stdout.includes("\n") || child.exitCode !== null)
  child.kill("SIGTERM")
  return done
}

function assertDidNotStart({ code, stdout, stderr }, reason) {
  assert.deepEqual([code > 0, stdout], [true, ""])
  assert.match(stderr, reason)
  assert.doesNotMatch(stderr, /panicked/)
}

test("by default it listens on loopback, port 7420", async () => {
  const { stdout, stderr } = await tryServe([])
  // Something else may hold that port, and then the refusal names it.
  assert.match(stdout || stderr, /^listening on http:\/\/127\.0\.0\.1:7420\n$|cannot listen on 127\.0\.0\.1:7420/)
})

test("it prints one line when ready, reads settings as an editor saves them, and lets flags overrule them", async () => {
  const cwd = tempFolder()
  const config = '\uFEFFlisten = "127.0.0.1:0"\r\ndata = "from-file"\r\n'
  const { code, stdout } = await tryServe(["--data", "from/flag"], { cwd, config })
  assert.match(stdout, /^listening on http:\/\/127\.0\.0\.1:(?!7420\n)[1-9]\d*\n$/)
  assert.deepEqual([code, existsSync(join(cwd, "from/flag/wakeline.db")), existsSync(join(cwd, "from-file"))], [0, true, false])
})

test("with no settings it tells clients the documented limits", async (t) => {
  const { limits } = await (await startServer(t)).ok("GET", "/v1/info")
  const { entryBytes, payloadDepth, appendEntries, appendBytes, pageEntries, pageBytes, waitMs, creditFrames, silenceMs } = limits
  assert.deepEqual([entryBytes, appendBytes, pageBytes], [MIB, 16 * MIB, 2 * MIB])
  assert.deepEqual([payloadDepth, appendEntries, pageEntries, creditFrames], [256, 10_000, 1024, 256])
  assert.deepEqual([waitMs, silenceMs], [30_000, 35_000])
})

test("the database and the keys are for their owner only", async (t) => {
  const server = await startServer(t)
  await server.append("run", log(0))
  const names = readdirSync(server.data).filter((name) => /^(wakeline\.db|keys)/.test(name))
  assert.ok(names.length >= 2)
  for (const name of names) assert.equal(statSync(join(server.data, name)).mode & 0o077, 0, name)
})

for (const [config, reason] of [
  ["lisen = 1", /lisen/],
  ['listen = "nowhere"', /listen/],
  ["data = 1", /data/],
  ['key_file = "missing.toml"', /missing\.toml/],
  ['cookie_origins = ["https://app.example.com/path"]', /cookie_origins/],
  ['cookie_origins = ["*"]', /cookie_origins/],
  ["limits.entry_byte = 1", /limits\.entry_byte\b/],
  ["limits.wait_ms = 0", /limits\.wait_ms/],
  ["limits.calls = -1", /limits\.calls/],
  ['limits.cache_bytes = "1 MiB"', /limits\.cache_bytes/],
  ["limits.entry_bytes = 2097152", /page_bytes.*entry_bytes/],
  ["\n[limits", /settings\.toml.*line 2/s],
]) {
  test(`the setting ${config.trim()} stops start-up by name`, async () => {
    assertDidNotStart(await tryServe(ANY_PORT, { config }), reason)
  })
}

for (const [name, value] of [["WAKELINE_SECRET", "short"], ["WAKELINE_LOG", "verbose"], ["WAKELINE_CONFIG", "missing.toml"]]) {
  test(`${name}=${value} stops start-up by name`, async () => {
    assertDidNotStart(await tryServe(ANY_PORT, { env: { [name]: value } }), new RegExp(`${name}|missing\\.toml`))
  })
}

test("a second server is refused the first one's folder and its port, and the first goes on", async (t) => {
  const server = await startServer(t)
  assertDidNotStart(await tryServe(ANY_PORT, { cwd: server.folder }), /wakeline\.db.*another Wakeline server/s)
  assertDidNotStart(await tryServe(["--listen", `127.0.0.1:${server.port}`]), new RegExp(`127.0.0.1:${server.port}`))
  assert.equal(readFileSync(join(server.data, "address"), "utf8").trim(), server.url)
  assert.equal((await server.append("run", log(0))).status, "accepted")
})

// A SQLite file's header has its user_version at byte 60, and its application_id at byte 68.
for (const [what, damage, reason] of [
  ["from a newer Wakeline", (bytes) => bytes.writeUInt32BE(999, 60), /newer/],
  ["of another program", (bytes) => bytes.writeUInt32BE(1234, 68), /not a Wakeline database/],
  ["that claims no owner but has tables", (bytes) => bytes.fill(0, 60, 72), /not a Wakeline database/],
  ["that is not SQLite", (bytes) => bytes.fill("text"), /not a.* database/],
]) {
  test(`a database ${what} is refused by name and left as it was`, async () => {
    const cwd = tempFolder()
    const [path, args] = [join(cwd, "other.db"), [...ANY_PORT, "--database", "other.db"]]
    await tryServe(args, { cwd })
    const bytes = readFileSync(path)
    damage(bytes)
    writeFileSync(path, bytes)
    const outcome = await tryServe(args, { cwd })
    assertDidNotStart(outcome, reason)
    assert.match(outcome.stderr, /other\.db/)
    assert.ok(readFileSync(path).equals(bytes))
  })
}

test("with --database :memory: it works, writes no database, and forgets at a restart", async (t) => {
  const server = await startServer(t, { args: ["--database", ":memory:"] })
  const stream = await openEvents(t, server, "run")
  await Promise.all(range(20).map(() => server.append("run", logs(2))))
  await until(() => stream.entries.length === 40)
  assert.deepEqual(await server.entries("run"), stream.entries)
  assert.deepEqual(readdirSync(server.folder, { recursive: true }).filter((name) => /\.db|memory/.test(name)), [])
  await server.kill()
  await server.start()
  assert.deepEqual(await server.entries("run"), [])
})

for (const signal of ["SIGTERM", "SIGINT"]) {
  test(`on ${signal} it answers every write that it made, tells followers to come back, and leaves one whole file`, async (t) => {
    const server = await startServer(t)
    const [follower, writer] = [await connectSocket(t, server), await connectSocket(t, server)]
    const stream = await openEvents(t, server, "idle")
    const waiting = follower.call("readRun", { runId: "idle", waitMs: 30_000 })
    await follower.replay({ scope: { runId: "idle" } })
    let [acknowledged, stopped] = [0]
    const write = async () => {
      while ((await writer.call("append", { runId: "run" }, log(0))).result) if (++acknowledged === 200) stopped = server.kill(signal)
    }
    await Promise.all(range(20).map(write))
    assert.equal((await stopped).code, 0)
    assert.deepEqual([(await waiting).error.code, (await follower.ending()).code], ["unavailable", "unavailable"])
    await until(() => stream.isClosed)
    assert.deepEqual([stream.retryMs > 0, stream.events], [true, []])

    const data = join(tempFolder(), "copy")
    mkdirSync(data)
    writeFileSync(join(data, "wakeline.db"), readFileSync(join(server.data, "wakeline.db")))
    assert.equal((await (await startServer(t, { env: { WAKELINE_DATA: data } })).entries("run")).length, acknowledged)
  })
}

test("a stopping server finishes an append whose body is on the way, and ends a long poll with unavailable", async (t) => {
  const server = await startServer(t)
  const [append, poll] = [await openTcp(t, server), await openTcp(t, server)]
  const bodies = [log(0), { protocolVersion: 1, scope: { runId: "idle" }, waitMs: 30_000 }].map((body) => JSON.stringify(body))
  append.post(runPath("run", "entries"), `Content-Length: ${bodies[0].length}`, "Expect: 100-continue")
  poll.post("/v1/sync/read", `Content-Length: ${bodies[1].length}`, "Expect: 100-continue")
  await until(() => [append, poll].every((tcp) => tcp.received.includes("100 Continue")))
  poll.socket.write(bodies[1])
  const stopped = server.kill("SIGTERM")
  assertRefused(await until(poll.response), "unavailable")
  append.socket.write(bodies[0])
  assert.equal((await until(append.response)).json.status, "accepted")
  assert.equal((await stopped).code, 0)
})
