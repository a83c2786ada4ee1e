// The packed tarball, as a Node or TypeScript project gets it.

import assert from "node:assert/strict"
import { copyFileSync } from "node:fs"
import { join } from "node:path"
import { after, describe, test } from "node:test"
import { newRun } from "./support/client.mjs"
import { installPackage, serveFolder } from "./support/package.mjs"
import { root, start, startServer, until } from "./support/server.mjs"

const secret = { WAKELINE_SECRET: "the secret that a backend shares with its server" }
const [project, server] = await Promise.all([installPackage(), startServer({ after }, { env: secret })])
const origin = await serveFolder({ after }, project)
const WITH_SOCKET = globalThis.WebSocket ? [] : ["--experimental-websocket"]

function node(script, flags = [], url = server.url) {
  const env = { ...secret, SERVER: url, RUN: newRun() }
  return start(process.execPath, [...flags, "--input-type=module"], { cwd: project, env, input: script })
}

/** What a script prints. It must exit by itself, sooner than any timeout that the client or its sockets might wait out. */
async function printed({ child, done }) {
  await until(() => child.exitCode !== null, "Node to exit", 25_000)
  const { code, stdout, stderr } = await done
  assert.equal(code, 0, stderr)
  return stdout.trim()
}

const connecting = (from, options = "") => `
  import { connect, createTransport } from "${from}"
  import { mint } from "wakeline/server"
  const { SERVER: url, RUN: runId } = process.env
  const capability = () => mint({ access: "write", ttlMs: 600_000 }).capability
  const client = await connect({ url, capability, ${options} })`

/** Closes with a subscription, a watch, a held read and a producer still open. */
const ROUND_TRIP = `
  client.subscribe({ scope: { runId: "quiet" }, apply() {} })
  client.runs.watch()
  client.readRun("quiet", { waitMs: 30_000 }).catch(() => {})
  await client.producer(runId).write({ eventType: "log", payload: "ok" })
  for await (const entry of client.subscribe({ scope: { runId } })) {
    console.log(entry.payload, client.status.current.transport)
    client.close()
  }`

const FILE = `await import("node:fs").then((fs) => fs.readFileSync(new URL(import.meta.resolve("wakeline/wakeline.wasm"))))`
const WASM_URL = `"${origin}/node_modules/wakeline/dist/wakeline.wasm"`

describe("in Node", { concurrency: 2 }, () => {
  for (const [story, script, flags, transport] of [
    ["without WebSocket it polls", `delete globalThis.WebSocket; ${connecting("wakeline")}`, [], "polling"],
    ["with WebSocket it uses that", connecting("wakeline"), WITH_SOCKET, "websocket"],
    ["told to poll, it leaves WebSocket alone", connecting("wakeline", `transport: "polling"`), WITH_SOCKET, "polling"],
    ["slim takes a URL", connecting("wakeline/slim", `wasm: new URL(${WASM_URL})`), WITH_SOCKET, "websocket"],
    ["slim takes a download under way", connecting("wakeline/slim", `wasm: fetch(${WASM_URL})`), WITH_SOCKET, "websocket"],
    ["slim takes bytes", connecting("wakeline/slim", `wasm: ${FILE}`), WITH_SOCKET, "websocket"],
    ["slim takes a module", connecting("wakeline/slim", `wasm: new WebAssembly.Module(${FILE})`), WITH_SOCKET, "websocket"],
  ]) {
    test(`${story}, and close lets Node exit`, async () => {
      assert.equal(await printed(node(script + ROUND_TRIP, flags)), `ok ${transport}`)
    })
  }

  test("slim refuses no wasm, and tries again after a download that failed", async () => {
    const failures = `
      for (const wasm of [undefined, "${origin}/missing.wasm"]) {
        await connect({ url: "${server.url}", capability: "", wasm }).catch((error) => console.log(error.path ?? "failed"))
      }`
    const script = failures + connecting("wakeline/slim", `wasm: ${WASM_URL}`) + ROUND_TRIP
    assert.equal(await printed(node(script, WITH_SOCKET)), "wasm\nfailed\nok websocket")
  })

  for (const [what, transport] of [
    ["polling", `"polling"`],
    ["the ws package", `createTransport({ WebSocket: (await import("${import.meta.resolve("ws")}")).WebSocket })`],
  ]) {
    test(`over ${what}, close lets Node exit while the server is frozen`, async (t) => {
      const own = await startServer(t, { env: secret })
      const script = `${connecting("wakeline", `transport: ${transport}`)}
        await client.subscribe({ scope: { runId } }).caughtUp
        process.kill(${own.pid}, "SIGSTOP")
        const cookie = client.cookie().catch((error) => error.code)
        setTimeout(() => client.close(), 100)
        console.log(await cookie)`
      assert.equal(await printed(node(script, [], own.url)), "closed")
    })
  }

  test("importing any entry point reads and writes no global", async () => {
    const script = `
      const touched = []
      for (const name of [
        "window", "self", "document", "location", "navigator", "addEventListener", "WebSocket", "fetch", "crypto", "WebAssembly",
        "TextEncoder", "TextDecoder", "FinalizationRegistry", "atob", "setTimeout", "setInterval", "process",
      ]) {
        Object.defineProperty(globalThis, name, { get: () => void touched.push(name), set: () => touched.push(name) })
      }
      const before = Reflect.ownKeys(globalThis)
      for (const path of ["", "/slim", "/server", "/testing"]) await import("wakeline" + path)
      console.log(JSON.stringify([...touched, ...Reflect.ownKeys(globalThis).filter((key) => !before.includes(key)).map(String)]))`
    assert.equal(await printed(node(script)), "[]")
  })
})

for (const [module, resolution] of [["nodenext", "nodenext"], ["esnext", "bundler"]]) {
  test(`its types pass tsc --strict with ${resolution} resolution, and catch mistakes`, async () => {
    copyFileSync(join(root, "tests", "support", "package-types.ts"), join(project, "app.ts"))
    const args = ["--strict", "--noEmit", "--target", "es2022", "--module", module, "--moduleResolution", resolution, "app.ts"]
    const { code, stdout } = await start(join(root, "node_modules", ".bin", "tsc"), args, { cwd: project }).done
    assert.deepEqual({ code, stdout }, { code: 0, stdout: "" })
  })
}
