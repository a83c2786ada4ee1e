// An empty project, outside the checkout, with the packed tarball installed; and a web server for its files.

import assert from "node:assert/strict"
import { once } from "node:events"
import { readFileSync, writeFileSync } from "node:fs"
import { readFile } from "node:fs/promises"
import { createServer } from "node:http"
import { extname, join } from "node:path"
import { root, start, tempFolder } from "./server.mjs"

const TYPES = { ".js": "text/javascript", ".wasm": "application/wasm", ".html": "text/html" }

export async function installPackage() {
  const folder = tempFolder()
  const { version } = JSON.parse(readFileSync(join(root, "npm", "package.json")))
  writeFileSync(join(folder, "package.json"), JSON.stringify({ private: true, type: "module" }))
  const args = ["install", "--offline", "--no-audit", "--no-fund", "--cache", tempFolder(), join(root, "dist", `wakeline-${version}.tgz`)]
  const { code, stderr } = await start("npm", args, { cwd: folder }).done
  assert.equal(code, 0, stderr)
  return folder
}

/** Serves a folder until the test `t` ends, and returns its origin. */
export async function serveFolder(t, folder) {
  const server = createServer(({ url }, response) => {
    const { pathname } = new URL(url, "http://127.0.0.1")
    readFile(join(folder, pathname)).then(
      (bytes) => response.writeHead(200, { "content-type": TYPES[extname(pathname)] ?? "text/plain" }).end(bytes),
      () => response.writeHead(404).end(),
    )
  })
  t.after(() => server.close().closeAllConnections())
  await once(server.listen(0, "127.0.0.1"), "listening")
  return `http://127.0.0.1:${server.address().port}`
}
