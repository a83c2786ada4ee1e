// The real binary, on a port and in a folder of its own.

import { spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { createInterface } from "node:readline"
import { setTimeout as sleep } from "node:timers/promises"
import { fileURLToPath } from "node:url"

export const root = fileURLToPath(new URL("../..", import.meta.url))
export const binary = join(root, "dist", "wakeline")

/** This process's environment, without any setting that would reach the product. */
export const cleanEnv = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("WAKELINE_")))

const cleanups = []
process.on("exit", () => cleanups.toReversed().forEach((cleanup) => cleanup()))

/** An empty folder that goes when the test file ends. */
export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), "wakeline-test-"))
  cleanups.push(() => rmSync(folder, { recursive: true, force: true }))
  return folder
}

/** Starts a program. `done` resolves with `{code, signal, stdout, stderr}`; `output` has what it has printed so far. */
export function start(program, args, { cwd, env, input } = {}) {
  const child = spawn(program, args, { cwd, env: { ...cleanEnv, ...env } })
  cleanups.push(() => child.kill("SIGKILL"))
  const output = { stdout: "", stderr: "" }
  for (const name of ["stdout", "stderr"]) child[name].setEncoding("utf8").on("data", (text) => (output[name] += text))
  child.stdin.on("error", () => {}).end(input)
  const done = once(child, "close").then(([code, signal]) => ({ code, signal, ...output }))
  return { child, output, done }
}

/** Runs the command line to its end. */
export const wakeline = (args, options) => start(binary, args, options).done

/** Polls until `check` returns something truthy, and returns that. */
export async function until(check, what = String(check), timeoutMs = 20_000) {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(20)) {
    const value = await check()
    if (value) return value
  }
  throw new Error(`timed out waiting for ${what}`)
}

/**
 * Starts a server, and stops it after the test `t`; for a server that a whole file shares, pass `{ after }`.
 * `config` is TOML. Client commands that run in `server.folder` find the server by themselves.
 */
export async function startServer(t, options) {
  const server = new Server(options)
  t.after(() => server.kill())
  await server.start()
  server.capability = await server.mint("--access", "write")
  return server
}

class Server {
  folder = tempFolder()
  data = join(this.folder, "wakeline-data")
  port = 0
  /** All that it has logged, across restarts. */
  log = ""
  /** Workspace write, for an hour. */
  capability
  url
  #process
  #args
  #env

  constructor({ config, args = [], env } = {}) {
    if (config) writeFileSync(join(this.folder, "wakeline.toml"), config)
    this.#args = [...args, ...(config ? ["--config", "wakeline.toml"] : [])]
    this.#env = env
  }

  get pid() {
    return this.#process.child.pid
  }

  /** Starts it, or starts it again on the same port. */
  async start(env) {
    const args = ["serve", "--listen", `127.0.0.1:${this.port}`, ...this.#args]
    const { child, done } = (this.#process = start(binary, args, { cwd: this.folder, env: { ...this.#env, ...env } }))
    child.stderr.on("data", (text) => (this.log += text))
    const failed = done.then(({ stderr }) => Promise.reject(new Error(`the server did not start: ${stderr}`)))
    const [line] = await Promise.race([once(createInterface(child.stdout), "line"), failed])
    this.url = line.replace("listening on ", "")
    this.port = Number(new URL(this.url).port)
  }

  /** Sends a signal, by default the one that allows no goodbye, and waits for the exit. */
  kill(signal = "SIGKILL") {
    this.#process.child.kill(signal)
    return this.#process.done
  }

  /** Runs the command line beside this server's data folder. */
  cli(args, { env, ...options } = {}) {
    return wakeline(args, { cwd: this.folder, env: { ...this.#env, ...env }, ...options })
  }

  async mint(...flags) {
    const { code, stdout, stderr } = await this.cli(["mint", ...flags])
    if (code !== 0) throw new Error(stderr)
    return stdout.trim()
  }

  /** One request. A body that is not text or bytes is sent as JSON. `capability: null` sends none. */
  async request(method, path, { body, headers, capability = this.capability, signal } = {}) {
    const isRaw = body === undefined || typeof body === "string" || body instanceof Uint8Array
    const response = await fetch(this.url + path, {
      method,
      signal,
      body: isRaw ? body : JSON.stringify(body),
      headers: { ...(capability !== null && { authorization: `Bearer ${capability}` }), ...headers },
    })
    const text = await response.text()
    const isJson = response.headers.get("content-type") === "application/json"
    return { status: response.status, headers: response.headers, text, json: isJson ? JSON.parse(text) : undefined }
  }

  /** A request that must succeed; returns its JSON. */
  async ok(method, path, options) {
    const { status, json, text } = await this.request(method, path, options)
    if (status !== 200) throw new Error(`${method} ${path}: ${status} ${text}`)
    return json
  }

  append(runId, body, query, options) {
    return this.ok("POST", runPath(runId, "entries", query), { body, ...options })
  }

  /** Every entry of a run. */
  async entries(runId, options) {
    const entries = []
    for (let page = { cursors: [] }; !page.done; entries.push(...page.entries)) {
      const body = { protocolVersion: 1, scope: { runId }, cursors: page.cursors, limit: 1024 }
      page = await this.ok("POST", "/v1/sync/read", { body, ...options })
    }
    return entries
  }
}

/** The path of something under a run, such as its `entries`. */
export function runPath(runId, leaf, query) {
  return `/v1/runs/${encodeURIComponent(runId)}${leaf ? `/${leaf}` : ""}${query ? `?${new URLSearchParams(query)}` : ""}`
}
