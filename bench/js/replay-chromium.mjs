// Replays a run in a fresh Chromium, and prints the times and the peak memory of the page's process.
//
// Nothing is attached to the page, because a debugger would be sent a copy of all that it receives. The page posts its
// outcome to the server that it came from.

import { once } from "node:events"
import { readFile } from "node:fs/promises"
import { createServer } from "node:http"
import { extname, join } from "node:path"
import { json } from "node:stream/consumers"
import { chromium } from "playwright-core"
import { bundle, clientSpecifier, distDir, job, peakBytes, scriptsDir } from "./support.mjs"

const SETTLE_MS = 1000
const CONTENT_TYPES = { ".html": "text/html", ".wasm": "application/wasm" }

// Wakeline's modules are served as they are, so that they find their WebAssembly.
const client =
  job.system === "wakeline" ? `export * from "/dist/index.js"` : await bundle(`export * from "${clientSpecifier}"`)

const page = `<!doctype html>
<script type="module">
  import { replay } from "/replay.mjs"
  // A browser that has just started is still busy with itself.
  await new Promise((resolve) => setTimeout(resolve, ${SETTLE_MS}))
  const outcome = await Promise.all([import("/readers/${job.system}.mjs"), import("/client.js")])
    .then(([reader, client]) => replay(reader, client, ${JSON.stringify(job)}))
    .catch((error) => ({ error: String(error.stack ?? error) }))
  await fetch("/outcome", { method: "POST", body: JSON.stringify(outcome) })
</script>`

async function contentOf(path) {
  if (path === "/index.html") return page
  if (path === "/client.js") return client
  return readFile(path.startsWith("/dist/") ? join(distDir, path.slice("/dist/".length)) : join(scriptsDir, path))
}

const server = createServer(async (request, response) => {
  const path = new URL(request.url, "http://localhost").pathname
  try {
    if (path === "/outcome") {
      server.emit("outcome", await json(request))
      response.end()
    } else {
      const content = await contentOf(path)
      response.writeHead(200, { "content-type": CONTENT_TYPES[extname(path)] ?? "text/javascript" }).end(content)
    }
  } catch {
    response.writeHead(404).end()
  }
})
await once(server.listen(0, "127.0.0.1"), "listening")

// Durable Streams sends no CORS headers, so the check is off, for every system alike.
const browser = await chromium.launch({ executablePath: job.chromium, args: ["--disable-web-security"] })
try {
  const session = await browser.newBrowserCDPSession()
  const [[{ error, ...times }]] = await Promise.all([
    once(server, "outcome"),
    session.send("Target.createTarget", { url: `http://127.0.0.1:${server.address().port}/index.html` }),
  ])
  if (error) throw new Error(error)
  const { processInfo } = await session.send("SystemInfo.getProcessInfo")
  const peaks = processInfo.filter(({ type }) => type === "renderer").map(({ id }) => peakBytes(id))
  console.log(JSON.stringify({ ...times, peakBytes: Math.max(...peaks) }))
} finally {
  await browser.close()
  server.close()
}
