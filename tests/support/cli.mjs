// What the command line's tests share: commands that keep running, links, and a server that nobody can reach.

import assert from "node:assert/strict"
import { writeFileSync } from "node:fs"
import { join } from "node:path"

import { binary, start, startServer, tempFolder, until } from "./server.mjs"

/** Starts the command line beside a server's data folder, and does not wait for it. */
export const launch = (server, args, options) => start(binary, args, { cwd: server.folder, ...options })

/** Waits until a started program has printed `text`. */
export const printed = ({ output }, text, stream = "stdout") => until(() => output[stream].includes(text), `${text} on ${stream}`)

/** The arguments that make `exec` run some JavaScript. */
export const script = (source) => ["--", process.execPath, "-e", source]

/** A place where a shell script waits, with `wait`, until the test calls `open`. It gives up if its folder goes. */
export function gate() {
  const folder = tempFolder()
  const path = join(folder, "open")
  return { wait: `while [ -d '${folder}' ] && [ ! -e '${path}' ]; do sleep 0.02; done`, open: () => writeFileSync(path, "") }
}

/** The parts of the link that `exec` or `demo` printed. */
export function linkIn(text) {
  const [link] = /http:\S+#\S+/.exec(text) ?? assert.fail(`no link in: ${text}`)
  const { origin, hash, search } = new URL(link)
  const fragment = new URLSearchParams(hash.slice(1))
  return { origin, search, runId: fragment.get("run"), capability: fragment.get("capability") }
}

/** The exact bytes that a command wrote to one stream, put together from its run. */
export async function recorded(server, runId, eventType = "exec.stdout") {
  const entries = (await server.entries(runId)).filter((entry) => entry.eventType === eventType)
  const bytes = ({ payload, meta }) => (meta?.base64 ? Buffer.from(meta.base64, "base64") : Buffer.from(payload))
  return Buffer.concat(entries.flatMap((entry) => [bytes(entry), Buffer.from(entry.meta?.partial ? "" : "\n")]))
}

/** A server that has been killed. Its data folder still names the address that it had. */
export async function deadServer(t) {
  const server = await startServer(t)
  await server.kill()
  return server
}

export const numbers = (from, to) => Array.from({ length: to - from + 1 }, (_, index) => `${from + index}\n`).join("")
