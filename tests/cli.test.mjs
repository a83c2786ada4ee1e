// `tail`, `runs`, `mint` and `--help`; how client commands find a server; and what they say when they cannot go on.

import assert from "node:assert/strict"
import { readdirSync } from "node:fs"
import { after, test } from "node:test"

import { deadServer, launch, numbers, printed } from "./support/cli.mjs"
import { binary, start, startServer, tempFolder, until, wakeline } from "./support/server.mjs"

const server = await startServer({ after })
const log = (payload) => ({ eventType: "log", payload })
const tail = async (...args) => (await server.cli(["tail", "--no-follow", ...args])).stdout
const parseLines = (text) => text.trimEnd().split("\n").map((line) => JSON.parse(line))

test("tail shows a command's output as it was written, and other entries after their type", async () => {
  await server.append("mixed", [
    { eventType: "exec.stdout", payload: "half ", meta: { partial: true } },
    { eventType: "exec.stdout", payload: "and half\r" },
    { eventType: "exec.stderr", payload: "warning" },
    { eventType: "agent.step", payload: { n: 1 } },
    log("ok"),
  ])
  assert.equal(await tail("mixed"), 'half and half\nwarning\n[agent.step] {"n":1}\n[log] ok\n')
  assert.equal(await tail("mixed", "--types", "agent.*,log"), '[agent.step] {"n":1}\n[log] ok\n')
  assert.deepEqual(parseLines(await tail("mixed", "--json")), await server.entries("mixed"))
})

test("tail starts a new line for an entry that follows output with no newline", async () => {
  await server.cli(["exec", "unended", "--", "printf", "no newline"])
  assert.match(await tail("unended"), /\nno newline\n\[exec\.exit]/)
})

test("tail --json rounds no number", async () => {
  await server.append("exact", '{"eventType":"n","payload":[9007199254740993,1.10]}')
  assert.match(await tail("exact", "--json"), /\[9007199254740993,1\.10]/)
})

const HOSTILE = "\x1b[31mred\x1b[0m \x1b]0;title\x07\x1b[2J\x9b2J\rover"

test("no control character of a run reaches a pipe", async () => {
  await server.append("hostile", [log(HOSTILE), { eventType: "control.status", payload: { status: `${HOSTILE}\nforged` } }])
  assert.match(await tail("hostile"), /^\[log] red ␛]0;title␇␛\[2J.2J␍over\n/)
  for (const shown of [await tail("hostile"), (await server.cli(["runs", "--prefix", "hostile"])).stdout]) {
    assert.match(shown, /^(\P{Cc}+\n){2}$/u)
  }
})

test("a terminal gets a run's colours, and no other control character", async () => {
  await server.append("coloured", log(HOSTILE))
  const onTerminal = async (...flags) => {
    const args = ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", binary, "tail", "coloured", "--no-follow", ...flags]
    return (await start("python3", args, { cwd: server.folder }).done).stdout.trimEnd()
  }
  const shown = await onTerminal()
  assert.ok(shown.includes("\x1b[31mred"), shown)
  assert.doesNotMatch(shown.replaceAll("\x1b[31m", "").replaceAll("\x1b[0m", ""), /\p{Cc}/u)
  const json = await onTerminal("--json")
  assert.doesNotMatch(json, /\p{Cc}/u)
  assert.equal(JSON.parse(json).payload, HOSTILE)
})

test("tail waits for a run that does not exist yet, and follows it through a kill of the server", async (t) => {
  const own = await startServer(t)
  const following = launch(own, ["tail", "later"])
  await printed(following, "no entries yet", "stderr")
  await own.append("later", log("one"))
  await printed(following, "one")
  await own.kill()
  await printed(following, "still trying", "stderr")
  await own.start()
  await own.append("later", log("two"))
  await printed(following, "two")
  following.child.kill("SIGINT")
  const { signal, stdout } = await following.done
  assert.deepEqual({ signal, stdout }, { signal: "SIGINT", stdout: "[log] one\n[log] two\n" })
})

test("tail stops with the reason when its capability is revoked", async () => {
  const { capability, capabilityId } = JSON.parse(await server.mint("--access", "read", "--json"))
  const following = launch(server, ["tail", "revoked"], { env: { WAKELINE_CAPABILITY: capability } })
  await printed(following, "waiting", "stderr")
  await server.ok("DELETE", `/v1/capabilities/${capabilityId}`)
  const { code, stderr } = await following.done
  assert.equal(code, 1)
  assert.match(stderr, /unauthorized: WAKELINE_CAPABILITY/)
})

await server.cli(["append", "long", "--text"], { input: numbers(1, 20_000) })

test("tail --no-follow reads a long run to its end", async () => {
  assert.equal((await tail("long")).replaceAll("[log] ", ""), numbers(1, 20_000))
})

for (const args of [["tail", "long"], ["tail", "long", "--json"], ["runs"], ["mint", "--access", "read"], ["append", "nothing"]]) {
  test(`${args.join(" ")} ends quietly when its reader has gone`, async () => {
    const { child, done } = launch(server, args)
    child.stdout.destroy()
    const { code, stderr } = await done
    assert.deepEqual({ code, stderr }, { code: 0, stderr: "" })
  })
}

test("runs lists every page, with each run's size and status", async (t) => {
  const own = await startServer(t, { config: "[limits]\ndefault_page_entries = 2" })
  for (const runId of ["a/1", "a/2", "a/3", "b 語"]) await own.append(runId, log(1))
  await own.cli(["exec", "c", "--", "false"])
  const rows = (await own.cli(["runs"])).stdout.trimEnd().split("\n").map((row) => row.split(/ {2,}/).slice(1).join("|"))
  assert.deepEqual(rows, ["ENTRIES|STATUS|RUN", "1|-|a/1", "1|-|a/2", "1|-|a/3", "1|-|b 語", "3|failed|c"])
  const { runs } = await own.ok("GET", "/v1/runs?prefix=a/&limit=10")
  assert.deepEqual(parseLines((await own.cli(["runs", "--prefix", "a/", "--json"])).stdout), runs)
})

for (const [flags, expected, minutes] of [
  ["--access read", { workspace: "default", access: "read" }, 60],
  ["--access steer --prefix chat/ --ttl 7d", { workspace: "default", access: "steer", prefix: "chat/" }, 7 * 24 * 60],
  ["--access write --run r --workspace w --actor zoë", { workspace: "w", access: "write", runId: "r", actor: "zoë" }, 60],
  ["--access read --branch b --ttl 90m", { workspace: "default", access: "read", branchId: "b" }, 90],
]) {
  test(`mint ${flags} prints a capability that opens just that`, async () => {
    const { stdout } = await server.cli(["mint", ...flags.split(" ")])
    assert.match(stdout, /^[\w.-]+\n$/)
    const info = await server.ok("GET", "/v1/info", { capability: stdout.trim() })
    const { capabilityId, expiresAtMs, nowMs, limits } = info
    assert.deepEqual(info, { ...expected, capabilityId, expiresAtMs, nowMs, limits })
    assert.equal(Math.ceil((expiresAtMs - nowMs) / 60_000), minutes)
  })
}

for (const [how, flags, env] of [
  ["WAKELINE_URL and WAKELINE_CAPABILITY", [], { WAKELINE_URL: server.url, WAKELINE_CAPABILITY: server.capability }],
  ["both as they were pasted", [], { WAKELINE_URL: `${server.url}/`, WAKELINE_CAPABILITY: `${server.capability}\r\n` }],
  ["the flag --url", ["--url", server.url], { WAKELINE_CAPABILITY: server.capability }],
  ["the flag --data", ["--data", server.data], {}],
  ["WAKELINE_DATA", [], { WAKELINE_DATA: server.data }],
]) {
  test(`from another folder, ${how} will do, and nothing is left there`, async () => {
    const cwd = tempFolder()
    const run = async (args, input) => (await wakeline([...args, ...flags], { cwd, env, input })).stdout
    await run(["append", how, "--text"], "hi")
    assert.equal(await run(["tail", how, "--no-follow"]), "[log] hi\n")
    assert.equal(JSON.parse(await run(["runs", "--json", "--prefix", how])).runId, how)
    assert.deepEqual(readdirSync(cwd), [])
  })
}

test("--workspace keeps equal run ids apart", async () => {
  await server.cli(["append", "tenant", "--text", "--workspace", "other"], { input: "theirs" })
  assert.deepEqual([await tail("tenant"), await tail("tenant", "--workspace", "other")], ["", "[log] theirs\n"])
})

test("with no keys and no capability, each command says what to set, and exec runs nothing", async () => {
  for (const args of [["runs"], ["tail", "r"], ["append", "r"], ["exec", "--", "touch", "ran"]]) {
    const cwd = tempFolder()
    const { code, stderr } = await wakeline(args, { cwd, env: { WAKELINE_URL: server.url } })
    assert.deepEqual([code, readdirSync(cwd)], [1, []])
    assert.match(stderr, /--data.*WAKELINE_CAPABILITY/)
  }
})

test("a server that is not running is named, long before --patience is over", async (t) => {
  const dead = await deadServer(t)
  const started = [["runs"], ["tail", "r"], ["append", "r"]].map((args) => launch(dead, [...args, "--patience", "1h"]))
  await until(() => started.every(({ child }) => child.exitCode === 1))
  for (const { done } of started) assert.ok((await done).stderr.includes(`gave up on ${dead.url}`))
})

test("another server's keys are told apart from a bad capability", async (t) => {
  const { code, stderr } = await (await startServer(t)).cli(["runs", "--url", server.url])
  assert.equal(code, 1)
  assert.match(stderr, /does not use these keys/)
})

for (const [line, code, message, env] of [
  ["", 2, /Usage: wakeline/],
  ["tial r", 2, /similar.*tail/],
  ["exec r echo hi", 2, /-- <COMMAND>/],
  ["exec wakeline/r -- true", 1, /wakeline\//],
  ["tail ..", 2, /<RUN>/],
  ["append r missing.jsonl", 1, /cannot read missing\.jsonl/],
  ["append r --type wakeline.run", 2, /--type/],
  ["mint", 2, /--access/],
  ["mint --access admin", 2, /read, steer, write/],
  ["mint --access read --ttl 60", 2, /--ttl.*unit/],
  ["mint --access read --ttl 0s", 1, /lifetime is positive/],
  ["mint --access read --run a --prefix b", 2, /cannot be used with/],
  ["mint --access read --prefix=", 1, /prefix/],
  ["runs", 1, /URL must look like http:/, { WAKELINE_URL: server.url.replace("http://", "") }],
  ["runs", 1, /WAKELINE_CAPABILITY is invalid/, { WAKELINE_CAPABILITY: "hunter2" }],
  ["runs", 1, /WAKELINE_CAPABILITY is invalid/, { WAKELINE_CAPABILITY: "" }],
]) {
  test(`wakeline ${line} exits with ${code} and says ${message}${env ? ` given a bad ${Object.keys(env)}` : ""}`, async () => {
    const result = await server.cli(line.split(" ").filter(Boolean), { env })
    assert.deepEqual([result.code, result.stdout], [code, ""])
    assert.match(result.stderr, message)
    assert.doesNotMatch(result.stderr, /hunter2/)
  })
}

const COMMANDS = "serve demo exec append tail search runs close snapshot checkpoint compact rewind delete mint keys"
for (const command of `${COMMANDS} check backup restore export import`.split(" ")) {
  test(`--help lists ${command}, whose own help explains every argument and shows no secret`, async () => {
    assert.match((await server.cli(["--help"])).stdout, new RegExp(`^  ${command} +\\w`, "m"))
    const env = { WAKELINE_CAPABILITY: "hunter2", WAKELINE_SECRET: "hunter2" }
    const { code, stdout } = await server.cli([command, "--help"], { env })
    assert.equal(code, 0)
    assert.doesNotMatch(stdout, /hunter2|^ +(--\S+ )?[<[-]\S+ *$/m)
  })
}
