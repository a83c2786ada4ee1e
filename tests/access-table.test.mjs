// Every route, call and subscription against every kind of capability. A new route needs a row in ACTIONS.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { assertRefused, log } from "./support/http.mjs"
import { runPath, startServer, wakeline } from "./support/server.mjs"
import { claimsOf, sign, tamper } from "./support/signing.mjs"
import { connectSocket } from "./support/socket.mjs"
import { openEvents } from "./support/sse.mjs"

const RUN = "team/run"
const BRANCH_RUN = "wakeline/branch/doc"
const PRIVATE = "private-payload"

const server = await startServer({ after }, { env: { WAKELINE_LOG: "debug" } })
const mint = (flags) => server.mint(...flags.split(" "))
const routes = JSON.parse((await wakeline(["routes"])).stdout)

// What was signed before this rotation loses its key.
const ofRemovedKey = server.capability
await server.cli(["keys", "rotate"])
await server.cli(["keys", "remove", claimsOf(ofRemovedKey).kid])
server.capability = await mint("--access write")
for (const runId of [RUN, "team/other", "elsewhere"]) {
  await server.append(runId, log(PRIVATE))
  await server.ok("PUT", runPath(runId, "snapshots/view"), { body: { projectionVersion: 1, seq: 0, state: PRIVATE } })
  await server.ok("PUT", runPath(runId, "checkpoint"), { body: { seq: 0, state: PRIVATE } })
}

const revoked = await mint("--access write")
const child = (capability, ttlMs) => server.ok("POST", "/v1/capabilities", { capability, body: { access: "write", ttlMs } })
const ofRevoked = (await child(revoked, 600_000)).capability
const expired = (await child(server.capability, 1)).capability
await server.ok("DELETE", `/v1/capabilities/${claimsOf(revoked).capabilityId}`)

const LEVELS = ["read", "steer", "write"]
const SUBJECTS = {
  workspace: "",
  prefix: " --prefix team/",
  run: ` --run ${RUN}`,
  branch: " --branch doc",
  "other workspace": " --workspace other",
}
const INVALID = {
  "no capability": null,
  "an empty capability": "",
  "a malformed capability": "not.a-capability",
  "a capability without its signature": `${server.capability.split(".")[0]}.`,
  "a capability with its signature cut short": server.capability.slice(0, -3),
  "a capability signed with another secret": sign({ kid: claimsOf(server.capability).kid }),
  "a capability of an unknown key": sign({ kid: "unknown" }),
  "a read capability edited to write": tamper(await mint("--access read"), "4:read", "5:write"),
  "a run capability edited to a prefix": tamper(await mint("--access write --run team/"), "v1.run", "v1.prefix"),
  "another workspace's capability edited to this one": tamper(await mint("--access write --workspace other"), "5:other", "7:default"),
  "an expired capability": expired,
  "a revoked capability": revoked,
  "the child of a revoked capability": ofRevoked,
  "a capability of a removed key": ofRemovedKey,
}

const WHOLE = ["workspace", "other workspace"]
const TEAM = [...WHOLE, "prefix"]
const ANY = Object.keys(SUBJECTS)
const RUNS = [[RUN, [...TEAM, "run"]], [`${RUN}-absent`, TEAM], ["team/other", TEAM], ["elsewhere", WHOLE], ["team", WHOLE]]
const READABLE = [...RUNS, [BRANCH_RUN, ["branch"]]]
const PREFIXES = [["team/", TEAM], [RUN, TEAM], ["team", WHOLE]]
const SCOPES = [
  ...READABLE.map(([runId, who]) => [{ runId }, who]),
  ...[...PREFIXES, ["", WHOLE]].map(([prefix, who]) => [{ prefix }, who]),
]
const LISTINGS = [[{}, TEAM], ...PREFIXES.map(([prefix, who]) => [{ prefix }, who])].map(([params, who]) => ({ params, who }))
const minting = (subject, who) => ({ body: { access: "read", ttlMs: 1000, ...subject }, who, needs: "write" })
const VIEW = { projection: "view", projectionVersion: 1 }
const MANAGED = [RUN, `${RUN}-absent`, BRANCH_RUN].map((runId) => [runId, WHOLE])

/** Writes for a generation that no run has: one that is let in is turned back after the access check, and changes nothing. */
function staleWrites(runs, body, params) {
  return runs.map(([runId, who]) => {
    return { params: { runId, generation: 99, ...params }, body, who, needs: "write", outcomes: ["lineage_changed"] }
  })
}

function fetches(runs, params, needs) {
  return runs.map(([runId, who]) => ({ params: { runId, ...params }, who, needs, outcomes: [undefined, "not_found"] }))
}

/**
 * By route: its requests, each with the subjects that may make it, the level that it needs if above read, and the error codes
 * that it may meet once it is let in.
 */
const ACTIONS = {
  "POST /v1/runs/{runId}/entries": RUNS.filter(([runId]) => !runId.endsWith("absent")).map(([runId, who]) => {
    return { params: { runId }, body: log("written"), who, needs: "write" }
  }),
  "GET /v1/runs/{runId}/entries": READABLE.map(([runId, who]) => ({ params: { runId }, who })),
  "GET /v1/runs/{runId}/events": READABLE.map(([runId, who]) => ({ params: { runId }, who, send: overEvents })),
  "POST /v1/sync/read": SCOPES.map(([scope, who]) => ({ body: { protocolVersion: 1, scope }, who })),
  "GET /v1/sync": SCOPES.map(([scope, who]) => ({ params: { scope }, who, send: overSubscription })),
  "GET /v1/runs": LISTINGS,
  "GET /v1/changes": LISTINGS,
  "POST /v1/capabilities": [
    minting({}, ANY),
    ...RUNS.map(([runId, who]) => minting({ runId }, who)),
    ...PREFIXES.map(([prefix, who]) => minting({ prefix }, who)),
    minting({ branchId: "doc" }, [...WHOLE, "branch"]),
    minting({ branchId: "another" }, WHOLE),
    minting({ actor: "someone" }, WHOLE),
  ],
  "DELETE /v1/capabilities/{capabilityId}": [{ params: { capabilityId: "a-stranger" }, who: WHOLE, needs: "write" }],
  "GET /v1/info": [{ who: ANY }],
  "POST /v1/cookie": [{ who: ANY }],
  "POST /v1/runs/{runId}/close": staleWrites(RUNS, { status: "failed" }),
  "PUT /v1/runs/{runId}/lease": staleWrites(RUNS, { fence: "mine", ttlMs: 1000 }),
  "DELETE /v1/runs/{runId}/lease": staleWrites(RUNS, undefined, { fence: "mine" }),
  "PUT /v1/runs/{runId}/snapshots/{projection}": staleWrites(RUNS, { projectionVersion: 1, seq: 0, state: 1 }, { projection: "view" }),
  "GET /v1/runs/{runId}/snapshots/{projection}": fetches(READABLE, VIEW),
  "DELETE /v1/runs/{runId}/snapshots/{projection}": staleWrites(RUNS, undefined, VIEW),
  "PUT /v1/runs/{runId}/checkpoint": staleWrites(RUNS, { seq: 0, state: 1 }),
  "GET /v1/runs/{runId}/checkpoint": fetches(RUNS, {}, "write"),
  "DELETE /v1/runs/{runId}/checkpoint": staleWrites(RUNS),
  "POST /v1/runs/{runId}/compact": staleWrites(MANAGED, { throughSeq: 0 }),
  "POST /v1/runs/{runId}/rewind": staleWrites(MANAGED, { afterSeq: -1 }),
  "DELETE /v1/runs/{runId}": staleWrites(MANAGED),
}

async function overHttp({ capability }, { params, body }, [method, pattern]) {
  const query = new URLSearchParams(params)
  const path = pattern.replaceAll(/\{(\w+)\}/g, (_, name) => (query.delete(name), encodeURIComponent(params[name])))
  const response = await server.request(method, `${path}?${query}`, { capability, body })
  return response.status === 200 ? { result: response.json } : { error: assertRefused(response, response.json.error.code) }
}

function overCall({ socket }, { params, body }, [, , name]) {
  return socket.call(name, params, body)
}

async function overSubscription({ socket }, { params }) {
  const { entries, error = socket.error } = await socket.replay(params)
  return { result: entries, error }
}

async function overEvents({ t, capability }, { params }) {
  const stream = await openEvents(t, server, params.runId, { capability })
  stream.close()
  assert.equal(stream.status, stream.error ? 401 : 200)
  return { result: stream.entries, error: stream.error }
}

const refusal = (await server.request("GET", "/v1/info", { capability: null })).json.error
const presented = []

async function checkEveryAction(t, capability, subject, level) {
  presented.push(capability)
  const holder = { t, capability, socket: await connectSocket(t, server, capability ?? "") }
  for (const route of routes) {
    for (const action of ACTIONS[`${route[0]} ${route[1]}`] ?? []) {
      const isAllowed = action.who.includes(subject) && LEVELS.indexOf(level) >= LEVELS.indexOf(action.needs ?? "read")
      for (const send of [action.send ?? overHttp, ...(route[2] ? [overCall] : [])]) {
        const { result, error } = await send(holder, action, route)
        const what = `${send.name} ${route[0]} ${route[1]} ${JSON.stringify([action.params, action.body])}`
        const told = `${what}: ${error?.code ?? "allowed"}`
        if (isAllowed) assert.ok((action.outcomes ?? [undefined]).includes(error?.code), told)
        else assert.deepEqual(error, refusal, told)
        if (subject === "other workspace") assert.ok(!JSON.stringify(result ?? null).includes(PRIVATE), what)
      }
    }
  }
}

test("the table has every route and call that the server has", () => {
  assert.deepEqual(Object.keys(ACTIONS).toSorted(), routes.map(([method, path]) => `${method} ${path}`).toSorted())
  for (const actions of Object.values(ACTIONS)) assert.ok(actions.length > 0)
})

for (const [what, capability] of Object.entries(INVALID)) {
  test(`${what} gets the one same refusal everywhere, and writes nothing`, async (t) => {
    const before = await server.ok("GET", "/v1/runs")
    await checkEveryAction(t, capability)
    assert.deepEqual(await server.ok("GET", "/v1/runs"), before)
  })
}

for (const [subject, flags] of Object.entries(SUBJECTS)) {
  for (const level of LEVELS.filter((name) => subject !== "branch" || name !== "steer")) {
    test(`${subject}, ${level}: it does what the table allows, and is refused the rest`, async (t) => {
      await checkEveryAction(t, await mint(`--access ${level}${flags}`), subject, level)
    })
  }
}

test("after all that, the debug log holds no part of a capability, and no payload", async () => {
  await server.request("GET", `/v1/info?capability=${server.capability}`, { capability: null })
  await server.kill("SIGTERM")
  assert.match(server.log, /DEBUG/)
  const parts = [server.capability, ...presented].flatMap((capability) => capability?.split(".") ?? [])
  for (const part of [PRIVATE, ...parts.filter((text) => text.length > 20)]) assert.ok(!server.log.includes(part))
})
