// What the scripts share: the job that they were given, where each client is, bundling, and peak memory.

import { readFileSync } from "node:fs"
import { resolve } from "node:path"
import { fileURLToPath, pathToFileURL } from "node:url"

export const job = JSON.parse(process.argv[2])

export const scriptsDir = fileURLToPath(new URL(".", import.meta.url))

/** The folder of Wakeline's built modules. */
export const distDir = resolve(job.packageDir, "dist")

/** What to import for the job's client. */
export const clientSpecifier = {
  wakeline: pathToFileURL(resolve(distDir, "index.js")).href,
  "durable-streams": "@durable-streams/client",
  valkey: "iovalkey",
}[job.system]

/** A module with all that it imports, minified for a browser. */
export async function bundle(contents) {
  // Imported late, to keep it out of the memory of a replay in Node.
  const { build } = await import("esbuild")
  const { outputFiles } = await build({
    stdin: { contents, resolveDir: scriptsDir },
    bundle: true,
    minify: true,
    format: "esm",
    external: ["node:*"],
    write: false,
  })
  return outputFiles[0].contents
}

/** The most resident memory that a process has had, in bytes. */
export function peakBytes(pid) {
  return 1024 * Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1])
}
