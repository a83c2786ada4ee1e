// The main job: a command's printed link opens, and the page shows each line once and in order, whatever happens.

import assert from "node:assert/strict"
import { mkdirSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"
import { launchBrowser } from "./support/browser.mjs"
import { OUTAGE, numbered, openPage, printedLink, shows, texts } from "./support/page.mjs"
import { binary, start, startServer, tempFolder, until } from "./support/server.mjs"

const browser = await launchBrowser({ after })

/** A command that prints `line 0` onwards, and goes as far as the number in a file allows. */
const COUNTER = `
  const { readFileSync } = require("node:fs")
  let next = 0
  const timer = setInterval(() => {
    const end = Math.min(next + 25, Number(readFileSync("allowed", "utf8")))
    while (next < end) console.log("line " + next++)
    if (next === 4000) clearInterval(timer)
  }, 5)`

/** A build script that holds the build until a file appears. */
const HOLD = `fn main() {
  for _ in 0..6000 {
    if std::path::Path::new("go").exists() { break }
    std::thread::sleep(std::time::Duration::from_millis(20));
  }
}`

test("a real cargo build shows whole, through a reload and a kill -9 of the server", async (t) => {
  const server = await startServer(t)
  const crate = tempFolder()
  mkdirSync(join(crate, "src"))
  writeFileSync(join(crate, "Cargo.toml"), `[package]\nname = "tiny"\nversion = "0.1.0"\nedition = "2021"\n[workspace]\n`)
  writeFileSync(join(crate, "build.rs"), HOLD)
  writeFileSync(join(crate, "src/main.rs"), "fn main() {\n    let unused = 1;\n}\n")
  const env = { WAKELINE_DATA: server.data, CARGO_TARGET_DIR: join(crate, "target"), CARGO_TERM_COLOR: "never" }
  const exec = start(binary, ["exec", "--patience", "2m", "build", "--", "cargo", "build"], { cwd: crate, env })
  const page = await openPage(t, browser, await printedLink(exec), { expected: OUTAGE })
  await page.getByText("Compiling tiny").waitFor()
  await shows(page, "header > .badge", ["live · running"])
  await page.reload()
  await page.getByText("Compiling tiny").waitFor()

  await server.kill()
  await shows(page, "#connection", ["Reconnecting…"])
  writeFileSync(join(crate, "go"), "")
  await until(() => exec.output.stderr.includes("Finished"), "the build", 60_000)
  await server.start()
  const { code, stderr } = await exec.done
  assert.equal(code, 0)

  // What `exec` says for itself may land in the middle of one of Cargo's lines.
  const printed = stderr.replaceAll(/wakeline: .*\n/g, "").split("\n").slice(0, -1)
  assert.match(printed.join("\n"), /unused variable/)
  await shows(page, ".row.output", printed)
  await shows(page, "header > .badge, #connection", ["Connected", "closed · succeeded"])
  assert.equal(await page.locator("nav").count(), 0, "a link to one run lists no others")
})

test("4,000 numbered lines show once and in order, with a reload and a kill -9 while they flow", async (t) => {
  const server = await startServer(t)
  const allow = (lines) => writeFileSync(join(server.folder, "allowed"), String(lines))
  allow(500)
  const exec = start(binary, ["exec", "--patience", "2m", "count", "--", process.execPath, "-e", COUNTER], { cwd: server.folder })
  const page = await openPage(t, browser, await printedLink(exec), { expected: OUTAGE })
  await shows(page, ".row.output", numbered(0, 500))
  allow(1500)
  await page.reload()
  await shows(page, ".row.output", numbered(0, 1500))

  allow(3000)
  await until(() => exec.output.stdout.includes("line 1700\n"))
  await server.kill()
  await shows(page, "#connection", ["Reconnecting…"])
  const during = await texts(page, ".row.output")
  assert.deepEqual(during, numbered(0, Math.max(during.length, 1500)))
  await server.start()
  allow(4000)
  assert.equal((await exec.done).code, 0)
  await shows(page, ".row.output", numbered(0, 4000))
  await shows(page, "header > .badge, #connection", ["Connected", "closed · succeeded"])
  await page.reload()
  await shows(page, ".row.output", numbered(0, 4000))
})

test("the demo's link opens signed in, on an agent at work", async (t) => {
  const demo = start(binary, ["demo"], { cwd: tempFolder() })
  t.after(() => demo.child.kill() && demo.done)
  const page = await openPage(t, browser, await printedLink(demo))
  await page.getByText("agent.message").first().waitFor()
  await shows(page, "#connection", ["Connected"])
  await shows(page, "nav [aria-current] .name", await texts(page, "h1"))
})
