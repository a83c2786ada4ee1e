// `wakeline append`: files as people save them, and an exact account of what was appended when something goes wrong.

import assert from "node:assert/strict"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { after, test } from "node:test"

import { numbers } from "./support/cli.mjs"
import { binary, cleanEnv, runPath, startServer, until } from "./support/server.mjs"

const server = await startServer({ after })
const contents = async (runId, from = server) => (await from.entries(runId)).map(({ eventType, payload }) => [eventType, payload])
const entry = (payload) => JSON.stringify({ eventType: "log", payload })

function appendFile(runId, bytes, flags = []) {
  writeFileSync(join(server.folder, "my file.txt"), bytes)
  return server.cli(["append", runId, "my file.txt", ...flags])
}

/** An `append --text` whose standard input stays open. */
function appendLive(t, to, runId, ...flags) {
  const child = spawn(binary, ["append", runId, "--text", ...flags], { cwd: to.folder, env: cleanEnv })
  t.after(() => child.kill("SIGKILL"))
  const done = Promise.all([once(child, "close"), text(child.stderr)]).then(([[code], stderr]) => ({ code, stderr }))
  return { input: child.stdin, done }
}

const payloads = ["café 語", "  indented", "🦀"]
const forms = [
  ["entries", [], payloads.map(entry), "log"],
  ["payloads", ["--type", "step"], payloads.map((payload) => JSON.stringify(payload)), "step"],
  ["plain lines", ["--text"], payloads, "log"],
]
const savings = {
  cleanly: (lines) => `${lines.join("\n")}\n`,
  "with a byte-order mark": (lines) => `\ufeff${lines.join("\n")}\n`,
  "with CRLF": (lines) => `${lines.join("\r\n")}\r\n`,
  "with blank lines": (lines) => `\n${lines.join("\n\n \t\n")}\n\n`,
  "with no last newline": (lines) => lines.join("\n"),
  "with all of those": (lines) => `\ufeff\r\n${lines.join("\r\n\r\n")}`,
  "by PowerShell, in UTF-16": (lines) => Buffer.from(`\ufeff${lines.join("\r\n")}\r\n`, "utf16le"),
  "as several files, joined": (lines) => lines.map((line) => `\ufeff${line}\r\n`).join(""),
}

for (const [form, flags, lines, eventType] of forms) {
  for (const [how, save] of Object.entries(savings)) {
    test(`${form} saved ${how} are appended as written`, async () => {
      const runId = `${form} ${how}`
      const { code, stdout, stderr } = await appendFile(runId, save(lines), flags)
      assert.deepEqual({ code, stdout, stderr }, { code: 0, stdout: `appended 3 entries to ${runId}\n`, stderr: "" })
      assert.deepEqual(await contents(runId), payloads.map((payload) => [eventType, payload]))
    })
  }
}

test("standard input is read without a file or with -, and --type names the type of text", async () => {
  await server.cli(["append", "piped", "--text", "--type", "note"], { input: "one\n" })
  await server.cli(["append", "piped", "-"], { input: entry(2) })
  assert.deepEqual(await contents("piped"), [["note", "one"], ["log", 2]])
})

test("a payload's tokens are kept as they were written", async () => {
  const payload = String.raw`[9007199254740993,1.10,"\u0000","\ud83d"]`
  await appendFile("tokens", `{"eventType":"n","payload":${payload}}`)
  await appendFile("tokens", payload, ["--type", "n"])
  assert.equal((await server.request("GET", runPath("tokens", "entries"))).text.split(payload).length - 1, 2)
})

test("an empty file appends nothing, and makes no run", async () => {
  assert.equal((await appendFile("empty", "")).stdout, "appended 0 entries to empty\n")
  assert.equal((await server.ok("GET", runPath("empty", "entries"))).exists, false)
})

for (const [what, bad, cause] of [
  ["plain text", "hunter2", /--type and --text/],
  ["JSON that is cut off", '{"eventType":"log","payload":"hunter2', /ends too soon/],
  ["two entries", entry(1) + entry("hunter2"), /one entry on each line/],
  ["an entry with no type", '{"payload":"hunter2"}', /eventType: this field is required/],
  ["a misspelt field", '{"eventType":"log","paylod":"hunter2"}', /paylod: unknown field/],
  ["a type of the server's", '{"eventType":"wakeline.run.closed"}', /eventType/],
  ["Latin-1", Buffer.from(entry("hunter2 café"), "latin1"), /not UTF-8/],
  ["an entry over the limit", entry("x".repeat(1 << 20)), /larger than 1048576 bytes/],
  ["a payload nested too deeply", `{"eventType":"log","payload":${"[".repeat(257)}${"]".repeat(257)}}`, /256 levels/],
]) {
  test(`a line with ${what} is named by its number, and only the lines before it are appended`, async () => {
    const file = [`${entry(1)}\r\n\r\n${entry(2)}\r\n\r\n`, bad, `\r\n${entry(3)}\r\n`].map((part) => Buffer.from(part))
    const { code, stdout, stderr } = await appendFile(what, Buffer.concat(file))
    assert.deepEqual({ code, stdout }, { code: 1, stdout: "" })
    assert.match(stderr, /^wakeline: line 5: .*\nappended 2 entries, through line 3; line 5 and those after it were not appended\n$/)
    assert.match(stderr, cause)
    assert.doesNotMatch(stderr, /hunter2/)
    assert.deepEqual(await contents(what), [["log", 1], ["log", 2]])
  })
}

test("a bad line after many batches leaves all of those in order", async () => {
  const { stderr } = await appendFile("long", `${numbers(1, 25_000)}oops\n25002\n`, ["--type", "n"])
  assert.match(stderr, /line 25001: [^]*appended 25000 entries, through line 25000;/)
  assert.equal((await contents("long")).map(([, payload]) => `${payload}\n`).join(""), numbers(1, 25_000))
})

test("lines from a pipe arrive as they come, and once each through a kill of the server", async (t) => {
  const own = await startServer(t)
  const { input, done } = appendLive(t, own, "live")
  input.write("one\n")
  await until(async () => (await own.entries("live")).length === 1)
  await own.kill()
  input.end("two\n")
  await own.start()
  assert.equal((await done).code, 0)
  assert.deepEqual(await contents("live", own), [["log", "one"], ["log", "two"]])
})

test("when the server stays away, the lines in doubt are named", async (t) => {
  const own = await startServer(t)
  const { input, done } = appendLive(t, own, "doubt", "--patience", "5s")
  input.write("one\n")
  await until(async () => (await own.entries("doubt")).length === 1)
  await own.kill()
  input.end("two\nthree\n")
  const { code, stderr } = await done
  assert.equal(code, 1)
  // The kill may also have cut off the answer for the first line.
  assert.match(stderr, /(through line 1; some of lines 2|nothing; some of lines 1) to 3 may have been appended/)
})
