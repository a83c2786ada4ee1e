// `wakeline exec`: the command behaves as it would alone, and all that it says reaches the run.

import assert from "node:assert/strict"
import { readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"

import { deadServer, gate, launch, linkIn, numbers, printed, recorded, script } from "./support/cli.mjs"
import { binary, runPath, start, startServer, tempFolder, until, wakeline } from "./support/server.mjs"

const DAY_MS = 24 * 3_600_000
const server = await startServer({ after })
const shell = (runId, source, ...flags) => ["exec", runId, ...flags, "--", "sh", "-c", source]
const ending = async (runId) => (await server.entries(runId)).slice(-2).map(({ eventType, payload }) => [eventType, payload])
const ended = (status, exitCode) => [["exec.exit", { exitCode }], ["wakeline.run.closed", { status }]]
const text = async (...args) => (await recorded(...args)).toString()
const elsewhere = (capability) => ({ cwd: tempFolder(), env: { WAKELINE_URL: server.url, WAKELINE_CAPABILITY: capability } })

test("each stream passes through, and is recorded line by line between a status and the outcome", async () => {
  const { code, stdout, stderr } = await server.cli(shell("plain", "printf 'one\\n\\ntwo\\n'; echo oops >&2"))
  assert.deepEqual({ code, stdout }, { code: 0, stdout: "one\n\ntwo\n" })
  assert.match(stderr, /^wakeline: watch at \S+\noops\n$/)
  const entries = await server.entries("plain")
  const payloads = (type) => entries.filter((entry) => entry.eventType === type).map((entry) => entry.payload)
  assert.deepEqual(payloads("exec.stdout"), ["one", "", "two"])
  assert.deepEqual(payloads("exec.stderr"), ["oops"])
  assert.deepEqual(entries[0].payload, { status: "running", program: "sh" })
  assert.deepEqual(await ending("plain"), ended("succeeded", 0))
})

test("the command gets standard input, and arguments that look like flags", async () => {
  const args = ["exec", "input", "--", "sh", "-c", 'cat; printf "%s|" "$@"', "sh", "--help", "--", "a b"]
  assert.equal((await server.cli(args, { input: "typed\n" })).stdout, "typed\n--help|--|a b|")
})

writeFileSync(join(server.folder, "not-executable"), "")
for (const [what, command, exitCode] of [
  ["a failure", ["sh", "-c", "exit 3"], 3],
  ["the highest status", ["sh", "-c", "exit 255"], 255],
  ["death by a signal", ["sh", "-c", "kill -KILL $$"], 137],
  ["a program that does not exist", ["./no-such-program"], 127],
  ["a file that is not executable", ["./not-executable"], 126],
]) {
  test(`${what} exits with ${exitCode}, and the run says so`, async () => {
    assert.equal((await server.cli(["exec", what, "--", ...command])).code, exitCode)
    assert.deepEqual(await ending(what), ended("failed", exitCode))
  })
}

for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) {
  test(`${signal} reaches the command, whose last words and status are kept in a cancelled run`, async () => {
    const exec = launch(server, shell(signal, `trap 'echo bye; exit 9' ${signal.slice(3)}; echo ready; ${gate().wait}`))
    await printed(exec, "ready")
    exec.child.kill(signal)
    assert.equal((await exec.done).code, 9)
    assert.equal(await text(server, signal), "ready\nbye\n")
    assert.deepEqual(await ending(signal), ended("cancelled", 9))
  })
}

test("without a run id, each command gets a run of its own", async () => {
  const made = await Promise.all([1, 2].map(async () => linkIn((await server.cli(["exec", "--", "echo", "hi"])).stderr).runId))
  assert.notEqual(made[0], made[1])
  for (const runId of made) assert.equal(await text(server, runId), "hi\n")
})

test("the link comes before the command ends, and reads that one run for 7 days", async () => {
  const [runId, end] = ["ci/build #7 & 100% 語+", gate()]
  const exec = launch(server, shell(runId, end.wait))
  await printed(exec, "\n", "stderr")
  const { capability, ...link } = linkIn(exec.output.stderr)
  assert.deepEqual(link, { origin: server.url, search: "", runId })
  const info = await server.ok("GET", "/v1/info", { capability })
  assert.deepEqual([info.access, info.runId, Math.round((info.expiresAtMs - info.nowMs) / 3_600_000)], ["read", runId, 7 * 24])
  assert.equal((await server.request("GET", runPath("plain", "entries"), { capability })).status, 401)
  end.open()
  assert.equal((await exec.done).code, 0)
})

test("from another machine, the link lasts 7 days if WAKELINE_CAPABILITY does", async () => {
  const parent = await server.mint("--access", "write", "--run", "far", "--ttl", "30d")
  const { stderr } = await wakeline(shell("far", "echo hi"), elsewhere(parent))
  const info = await server.ok("GET", "/v1/info", { capability: linkIn(stderr).capability })
  assert.deepEqual([info.access, Math.round((info.expiresAtMs - info.nowMs) / DAY_MS)], ["read", 7])
  assert.equal(await text(server, "far"), "hi\n")
})

test("a link that is cut to WAKELINE_CAPABILITY's lifetime says so", async () => {
  const { stderr } = await wakeline(shell("brief", "true"), elsewhere(server.capability))
  const expiry = async (capability) => (await server.ok("GET", "/v1/info", { capability })).expiresAtMs
  assert.equal(await expiry(linkIn(stderr).capability), await expiry(server.capability))
  assert.match(stderr, /expires|until|lasts/)
})

test("a capability that cannot write is reported, and the command still runs", async () => {
  const { code, stdout, stderr } = await wakeline(shell("refused", "echo hi; exit 4"), elsewhere(await server.mint("--access", "read")))
  assert.deepEqual({ code, stdout }, { code: 4, stdout: "hi\n" })
  assert.match(stderr, /unauthorized: WAKELINE_CAPABILITY[^]*incomplete/)
})

for (const [what, bytes] of [
  ["that is not UTF-8", Buffer.from("caf\xe9\n\xff\xfe\nend\xc3", "latin1")],
  ["of every byte", Buffer.from(Array.from({ length: 1024 }, (_, index) => index % 256))],
  ["with no newline", Buffer.from("no newline")],
  ["with carriage returns and colours", Buffer.from("10%\r50%\r\x1b[32mdone\x1b[0m\r\n")],
  ["with a line of 6 MB", Buffer.from(`${"語".repeat(2_000_000)}\nnext\n`)],
  ["with a huge line that JSON must escape", Buffer.alloc(1_500_000, 1)],
  ["of 50,000 lines", Buffer.from(numbers(1, 50_000))],
]) {
  test(`output ${what} passes through and is recorded, byte for byte`, async () => {
    const [source, copy] = ["source", "copy"].map((name) => join(tempFolder(), name))
    writeFileSync(source, bytes)
    const args = ["-c", '"$0" exec "$1" -- cat "$2" > "$3"', binary, what, source, copy]
    assert.equal((await start("sh", args, { cwd: server.folder }).done).code, 0)
    assert.ok(readFileSync(copy).equals(bytes), "what passed through differs")
    assert.ok((await recorded(server, what)).equals(bytes), "what was recorded differs")
  })
}

test("a prompt reaches viewers before its line ends", async () => {
  const answer = gate()
  const exec = launch(server, shell("prompt", `printf 'Continue? '; ${answer.wait}; echo yes`))
  await until(async () => (await text(server, "prompt")) === "Continue? ")
  answer.open()
  await exec.done
  assert.equal(await text(server, "prompt"), "Continue? yes\n")
})

test("a daemon that keeps the command's pipes open does not keep exec waiting", async () => {
  const daemon = gate()
  const exec = launch(server, shell("daemon", `(${daemon.wait}) & echo started`))
  await until(() => exec.child.exitCode === 0)
  daemon.open()
  assert.equal(await text(server, "daemon"), "started\n")
})

test("when nobody reads its output any more, the command meets a closed pipe, and the run is closed", async () => {
  const closed = gate()
  const exec = launch(server, shell("unread", `echo 1; ${closed.wait}; yes; exit 5`))
  await printed(exec, "1")
  exec.child.stdout.destroy()
  exec.child.stderr.destroy()
  closed.open()
  assert.equal((await exec.done).code, 5)
  assert.match(await text(server, "unread"), /^1\ny\n/)
  assert.deepEqual(await ending("unread"), ended("failed", 5))
})

test("a command that prints its environment gives no secret to the run, and its arguments are not recorded", async (t) => {
  const env = { WAKELINE_SECRET: "workspace-secret-".repeat(3), WAKELINE_BRANCH_SECRET: "branch-secret-".repeat(3) }
  const own = await startServer(t, { env })
  env.WAKELINE_CAPABILITY = own.capability
  const { stdout } = await own.cli([...shell("env", "env | grep WAKELINE; env | grep WAKELINE >&2"), "--token=hunter2"], { env })
  const run = JSON.stringify(await own.entries("env"))
  for (const [name, secret] of Object.entries(env)) {
    assert.ok(stdout.includes(secret), `${name} did not pass through`)
    assert.ok(run.includes(`${name}=[redacted]`) && !run.includes(secret), `${name} is in the run`)
  }
  assert.ok(!run.includes("hunter2"))
})

for (const [where, source] of [
  ["across the cut in a long line", 'console.log("x".repeat(32 * 1024 - 20) + secret)'],
  ["in two halves", "process.stdout.write(secret.slice(0, 40)); setTimeout(() => console.log(secret.slice(40)), 600)"],
]) {
  test(`a secret that is printed ${where} stays out of the run`, async () => {
    const args = ["exec", where, ...script(`const secret = process.env.WAKELINE_CAPABILITY; ${source}`)]
    assert.equal((await wakeline(args, elsewhere(server.capability))).code, 0)
    assert.match((await text(server, where)).replace(/^x+/, ""), /^\[redacted]\n$/)
  })
}

test("the command goes on while the server is killed, and every line arrives once after the restart", async (t) => {
  const own = await startServer(t)
  const [killed, restarted] = [gate(), gate()]
  const exec = launch(own, shell("build", `seq 1 1000; ${killed.wait}; seq 1001 60000; ${restarted.wait}; seq 60001 61000`))
  await until(async () => (await own.entries("build")).length > 1)
  await own.kill()
  killed.open()
  await printed(exec, "\n60000\n")
  await printed(exec, "still trying", "stderr")
  await own.start()
  restarted.open()
  assert.equal((await exec.done).code, 0)
  assert.equal(await text(own, "build"), numbers(1, 61_000))
})

test("a command that ends before the server is back is recorded when it is", async (t) => {
  const own = await deadServer(t)
  const exec = launch(own, shell("early", "echo done"))
  await printed(exec, "done")
  await own.start()
  assert.equal((await exec.done).code, 0)
  assert.equal(await text(own, "early"), "done\n")
})

test("a server that stays away costs the recording, and not the command's status", async (t) => {
  const { code, stdout, stderr } = await (await deadServer(t)).cli(shell("lost", "echo hi; exit 6", "--patience", "300ms"))
  assert.deepEqual({ code, stdout }, { code: 6, stdout: "hi\n" })
  assert.match(stderr, /gave up on http:[^]*the run is incomplete: 3 entries/)
})
