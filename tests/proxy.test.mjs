// Behind an nginx that is told only where the server is.

import assert from "node:assert/strict"
import { once } from "node:events"
import { existsSync, writeFileSync } from "node:fs"
import { createServer } from "node:net"
import { delimiter, join } from "node:path"
import { after, test } from "node:test"
import { transports } from "./support/follow.mjs"
import { limits, log, range } from "./support/http.mjs"
import { start, startServer, tempFolder, until } from "./support/server.mjs"
import { openEvents } from "./support/sse.mjs"

const nginx = [...process.env.PATH.split(delimiter), "/usr/sbin"].map((folder) => join(folder, "nginx")).find(existsSync)

// Neither a heartbeat nor the end of a stream comes in time to push an entry through a buffer.
const server = await startServer({ after }, { config: limits({ heartbeat_ms: 600_000, silence_ms: 1_200_000 }) })

async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1")
  await once(probe, "listening")
  const { port } = probe.address()
  await once(probe.close(), "close")
  return port
}

/** Returns a stand-in for the server whose requests go through nginx. */
async function startProxy(t, directives = "") {
  assert.ok(nginx, "these tests need nginx, on PATH or in /usr/sbin")
  const [folder, port] = [tempFolder(), await freePort()]
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${name};`).join(" ")
  writeFileSync(join(folder, "nginx.conf"), `
    daemon off; master_process off; pid nginx.pid; error_log stderr;
    events {}
    http {
      access_log off; ${temporary}
      server { listen 127.0.0.1:${port}; location / { proxy_pass ${server.url}; ${directives} } }
    }`)
  const { child, output, done } = start(nginx, ["-p", folder, "-c", "nginx.conf", "-e", "stderr"])
  t.after(() => (child.kill("SIGKILL"), done))
  // It writes this file once it holds the port.
  await until(() => existsSync(join(folder, "nginx.pid")) || child.exitCode !== null)
  assert.equal(child.exitCode, null, output.stderr)
  return Object.create(server, { url: { value: `http://127.0.0.1:${port}` } })
}

const UPGRADE = 'proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection "upgrade";'

for (const [name, directives] of [["SSE"], ["long polls"], ["WebSocket", UPGRADE]]) {
  test(`over ${name}, each entry arrives before the next is written`, { timeout: 60_000 }, async (t) => {
    const proxy = await startProxy(t, directives)
    const runId = `team/over ${name}`
    const follower = await transports[name](t, proxy, runId)
    for (const n of range(3)) {
      await proxy.append(runId, log(n))
      await until(() => follower.entries.length === n + 1)
    }
    assert.deepEqual(follower.entries.map((entry) => entry.payload), range(3))
  })
}

test("the proxy's own page can use a cookie, though the server sees another host", { timeout: 60_000 }, async (t) => {
  const proxy = await startProxy(t)
  const page = { origin: new URL(proxy.url).origin, "sec-fetch-site": "same-origin" }
  const { json, headers } = await proxy.request("POST", "/v1/cookie", { headers: page })
  const [cookie] = headers.get("set-cookie").split(";")
  const stream = await openEvents(t, proxy, "run", { capability: null, query: json, headers: { ...page, cookie } })
  assert.equal(stream.status, 200)
})
