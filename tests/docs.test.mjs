// Runs the manual's examples. Each page gets a server of its own, and its blocks run in order beside that server's data
// folder, with WAKELINE_URL and WAKELINE_CAPABILITY set. The default address in an example stands for that server's.
//
//   ```sh           runs in bash, with `wakeline` on the PATH
//   ```js           runs as a module; like python, it is a backend and also has WAKELINE_SECRET and WAKELINE_KEY_ID
//   ```python       runs in python3
//   ```toml         is a configuration that a server must start with
//
// Words after the language:
//
//   no-run          it cannot run here, as `cargo xtask` cannot
//   client          js only: it is given a connected `client`
//   follows         it never ends, and is stopped once it has printed its output
//   output          on the block after an example: all that the example prints, where … is any text within a line
//
// Blocks in other languages, such as text and json, are only for reading.

import assert from "node:assert/strict"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { readFileSync, symlinkSync } from "node:fs"
import { delimiter, dirname, join } from "node:path"
import { test } from "node:test"

import { blocks, pages } from "./support/markdown.mjs"
import { binary, cleanEnv, root, startServer, until } from "./support/server.mjs"

const INTERPRETERS = {
  sh: ["bash", "-euo", "pipefail", "-c"],
  js: [process.execPath, "--input-type=module", "-e"],
  python: ["python3", "-c"],
}
const OTHER_SPELLINGS = ["bash", "shell", "console", "javascript", "mjs", "ts", "typescript", "py"]
const MARKS = ["no-run", "client", "follows", "output", "vectors"]
const CONNECT = `import { connect as connectExample } from "wakeline"
const client = await connectExample({ url: process.env.WAKELINE_URL, capability: process.env.WAKELINE_CAPABILITY })`

function examples(page) {
  const all = blocks(page)
  const withOutput = (block, index) => ({ ...block, expected: all[index + 1]?.marks.includes("output") && all[index + 1].source })
  return all.map(withOutput).filter(({ language, marks }) => (language in INTERPRETERS || language === "toml") && !marks.includes("no-run"))
}

function environment(server, language) {
  const [, id, secret] = /id = "(.+)"\nsecret = "(.+)"/.exec(readFileSync(join(server.data, "keys.toml"), "utf8"))
  return {
    ...cleanEnv,
    PATH: dirname(binary) + delimiter + cleanEnv.PATH,
    no_proxy: "127.0.0.1",
    FORCE_COLOR: "0",
    WAKELINE_URL: server.url,
    WAKELINE_CAPABILITY: server.capability,
    ...(language !== "sh" && { WAKELINE_SECRET: secret, WAKELINE_KEY_ID: id }),
  }
}

function pattern(expected) {
  return new RegExp(`^${expected.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll("…", ".*")}$`)
}

async function run(t, server, { language, marks, source, expected }) {
  assert.doesNotMatch(source, /^(cargo|npm|wakeline (serve|demo)) ?/m, "mark this block no-run")
  const follows = marks.includes("follows")
  const whole = marks.includes("client") ? `${CONNECT}\n${source}\n${follows ? "" : "client.close()"}` : source
  const [program, ...args] = [...INTERPRETERS[language], whole.replaceAll("http://127.0.0.1:7420", server.url)]
  // In a process group of its own, so that stopping it also stops what a shell has started.
  const child = spawn(program, args, { cwd: server.folder, env: environment(server, language), detached: true })
  const isRunning = () => child.exitCode === null && child.signalCode === null
  t.after(() => isRunning() && process.kill(-child.pid, "SIGKILL"))
  const output = { stdout: "", stderr: "" }
  for (const name of ["stdout", "stderr"]) child[name].setEncoding("utf8").on("data", (text) => (output[name] += text))
  child.stdin.end()

  if (follows) {
    assert.ok(expected, "an example that follows needs an output block")
    // If the output never comes, the comparison below says more than a time-out would.
    await until(() => !isRunning() || pattern(expected).test(output.stdout.trim())).catch(() => {})
    assert.ok(isRunning(), `it ended: ${output.stderr}`)
  } else {
    assert.equal((await once(child, "close"))[0], 0, output.stderr)
  }
  if (expected) assert.match(output.stdout.trim(), pattern(expected))
}

async function configure(t, { source }) {
  const server = await startServer(t, { config: source, env: { WAKELINE_SECRET: "an example's secret, ".repeat(2) } })
  assert.equal((await server.append("configured", { eventType: "log" })).status, "accepted")
}

test("no example escapes by a misspelt language or mark", () => {
  for (const page of pages) {
    for (const { language, marks, line } of blocks(page)) {
      assert.ok(!OTHER_SPELLINGS.includes(language) || marks.includes("no-run"), `${page}:${line}: use sh, js or python`)
      assert.deepEqual(marks.filter((mark) => !MARKS.includes(mark)), [], `${page}:${line}: unknown mark`)
    }
  }
  assert.deepEqual(new Set(pages.flatMap(examples).map(({ language }) => language)), new Set(["sh", "js", "python", "toml"]))
})

for (const page of pages.filter((page) => examples(page).length > 0)) {
  test(`the examples of ${page} work, one after another`, async (t) => {
    const server = await startServer(t)
    symlinkSync(join(root, "node_modules"), join(server.folder, "node_modules"))
    for (const example of examples(page)) {
      const check = (t) => (example.language === "toml" ? configure(t, example) : run(t, server, example))
      await t.test(`${example.language} at ${page}:${example.line}`, { timeout: 60_000 }, check)
    }
  })
}
