// Cookies for EventSource, and which origins may use what.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { assertRefused, log } from "./support/http.mjs"
import { runPath, startServer, until } from "./support/server.mjs"
import { claimsOf } from "./support/signing.mjs"
import { connectSocket } from "./support/socket.mjs"
import { openEvents } from "./support/sse.mjs"

const [FRIEND, STRANGER] = ["https://app.example.com", "https://other.example.com"]
const server = await startServer({ after }, { config: `cookie_origins = ["${FRIEND}"]`, env: { WAKELINE_LOG: "debug" } })

async function bake(capability, headers) {
  const response = await server.request("POST", "/v1/cookie", { capability, headers })
  const line = response.headers.get("set-cookie")
  return { response, name: response.json.cookie, line, pair: line?.split(";")[0] }
}

const follow = (t, runId, { name, pair }, headers) =>
  openEvents(t, server, runId, { capability: null, query: { cookie: name }, headers: { cookie: pair, ...headers } })

test("a cookie is HttpOnly and same-site, lasts no longer than its capability, and is secure over HTTPS", async () => {
  const { response, name, line } = await bake()
  assert.deepEqual(response.json, { cookie: name })
  assert.ok(line.startsWith(`${name}=`) && name.length < 40)
  assert.match(line, /; HttpOnly/)
  assert.match(line, /; SameSite=(Strict|Lax)/)
  assert.ok(Number(/Max-Age=(\d+)/.exec(line)[1]) <= 3600)
  assert.doesNotMatch(line, /; Secure/)
  assert.match((await bake(undefined, { "x-forwarded-proto": "https" })).line, /; Secure/)
})

test("two tabs' cookies sit side by side, each opening its own run until it is revoked", async (t) => {
  const capabilities = await Promise.all(["a", "b"].map((runId) => server.mint("--access", "read", "--run", runId)))
  const [a, b] = await Promise.all(capabilities.map((capability) => bake(capability)))
  const jar = { cookie: `theme=dark; ${a.pair}; ${b.pair}` }
  const streams = [await follow(t, "a", a, jar), await follow(t, "b", b, jar), await follow(t, "b", a, jar)]
  assert.deepEqual(streams.map((stream) => stream.status), [200, 200, 401])
  await server.ok("DELETE", `/v1/capabilities/${claimsOf(capabilities[0]).capabilityId}`)
  assert.equal((await until(() => streams[0].error)).code, "unauthorized")
  assert.equal((await follow(t, "a", a, jar)).status, 401)
  await server.append("b", log(0))
  await until(() => streams[1].entries.length === 1)
  for (const capability of capabilities) assert.ok(!server.log.includes(capability.split(".")[1]))
})

test("a cookie opens nothing but events, and only when the query names it", async (t) => {
  const { name, pair } = await bake()
  const options = { capability: null, headers: { cookie: pair } }
  const entries = runPath("a", "entries")
  for (const [method, path] of [["GET", entries], ["POST", entries], ["GET", "/v1/runs"], ["POST", "/v1/cookie"]]) {
    assertRefused(await server.request(method, `${path}?cookie=${name}`, options), "unauthorized")
  }
  assert.equal((await openEvents(t, server, "a", options)).status, 401)
  assert.equal((await connectSocket(t, server, "", { headers: options.headers })).error.code, "unauthorized")
})

test("a good cookie does not excuse a bad bearer, nor a good bearer a bad cookie", async (t) => {
  const cookie = await bake()
  assert.equal((await follow(t, "a", cookie, { authorization: "Bearer bad" })).status, 401)
  const headers = { authorization: `Bearer ${server.capability}`, cookie: `${cookie.name}=bad` }
  assert.equal((await follow(t, "a", cookie, headers)).status, 401)
})

for (const [who, headers, status] of [
  ["the server's own origin", { origin: server.url }, 200],
  ["its own page behind a proxy", { origin: "https://proxy.example.com", "sec-fetch-site": "same-origin" }, 200],
  ["a configured origin", { origin: FRIEND, "sec-fetch-site": "same-site" }, 200],
  ["another origin", { origin: STRANGER }, 401],
  ["an origin that only begins like a configured one", { origin: `${FRIEND}.example.org` }, 401],
  ["another port of this host", { origin: "http://127.0.0.1:1" }, 401],
  ["a sandboxed page", { origin: "null" }, 401],
  ["a sibling site that sends no origin", { "sec-fetch-site": "same-site" }, 401],
]) {
  test(`setting and using a cookie from ${who} gets ${status}, while a bearer works`, async (t) => {
    const { response, line } = await bake(undefined, headers)
    assert.deepEqual([response.status, line !== null], [status, status === 200])
    assert.equal((await follow(t, "a", await bake(), headers)).status, status)
    assert.equal((await openEvents(t, server, "a", { headers })).status, 200)
    assert.ok((await connectSocket(t, server, server.capability, { headers })).ready)
  })
}

test("any page may send a bearer and read the answer or the refusal, and only a configured one may send credentials", async () => {
  const asking = { "access-control-request-method": "DELETE", "access-control-request-headers": "authorization" }
  for (const [origin, allowed] of [[STRANGER, ["*", null]], [FRIEND, [FRIEND, "true"]]]) {
    const preflight = await server.request("OPTIONS", "/v1/capabilities/x", { capability: null, headers: { origin, ...asking } })
    assert.ok(preflight.status < 300)
    assert.match(preflight.headers.get("access-control-allow-methods"), /DELETE/)
    assert.match(preflight.headers.get("access-control-allow-headers"), /authorization/)
    const ask = (capability) => server.request("GET", "/v1/info", { capability, headers: { origin } })
    for (const { headers } of [preflight, await ask(server.capability), await ask(null)]) {
      assert.deepEqual(["origin", "credentials"].map((name) => headers.get(`access-control-allow-${name}`)), allowed)
    }
  }
})
