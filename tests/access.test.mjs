// Capabilities: their encoding, tenants, minting and revoking, and the end of streams that lose theirs.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { followEveryWay } from "./support/follow.mjs"
import { assertRefused, limits, log, logs, openTcp, range, readPage } from "./support/http.mjs"
import { runPath, startServer, until } from "./support/server.mjs"
import { BRANCH_SECRET, SECRET, claimsOf, keyEnv, sign, tamper } from "./support/signing.mjs"
import { connectSocket } from "./support/socket.mjs"

// No heartbeat comes in time to wake an idle stream.
const config = limits({ heartbeat_ms: 600_000, silence_ms: 1_200_000 })
const server = await startServer({ after }, { env: keyEnv, config })
const tryMint = (capability, fields) =>
  server.request("POST", "/v1/capabilities", { capability, body: { access: "write", ttlMs: 600_000, ...fields } })
const mint = async (capability, fields) => (await tryMint(capability, fields)).json.capability
const revocation = (capability) => `/v1/capabilities/${claimsOf(capability).capabilityId}`
const revoke = (target, capability) => server.request("DELETE", revocation(target), { capability })
const info = (capability, from = server) => from.request("GET", "/v1/info", { capability })
const statuses = (capabilities, from) => Promise.all(capabilities.map(async (one) => (await info(one, from)).status))

test("a capability that a backend signs by itself works, and /v1/info says what it opens", async () => {
  const expiresAtMs = Date.now() + 600_000
  const claims = { workspace: "équipe", capabilityId: "id:1", access: "steer", actor: "日本", expiresAtMs }
  const { nowMs, limits: told, ...rest } = (await info(sign({ kind: "prefix", subject: "🙂/", ...claims }))).json
  assert.deepEqual(rest, { ...claims, prefix: "🙂/" })
  assert.ok(nowMs <= Date.now() && nowMs >= expiresAtMs - 600_000)
  assert.deepEqual([told.entryBytes, told.pageEntries, told.waitMs, told.silenceMs], [1 << 20, 1024, 30_000, 1_200_000])
})

test("the server's own capabilities are URL-safe, and are byte for byte what the encoding gives", async () => {
  const { json } = await tryMint(server.capability, { runId: "é/1", actor: "someone", access: "read" })
  assert.match(json.capability, /^[\w.-]+$/)
  const claims = claimsOf(json.capability)
  assert.equal(sign(claims), json.capability)
  assert.deepEqual(json, { capability: json.capability, capabilityId: claims.capabilityId, expiresAtMs: Number(claims.expiresAtMs) })
  assert.equal(claims.expiresAtMs - claims.issuedAtMs, 600_000)
  assert.deepEqual(claims.ancestors, [claimsOf(server.capability).capabilityId])
})

for (const [what, make] of Object.entries({
  "a branch signed with the workspace's secret": () => sign({ kind: "branch", subject: "doc", secret: SECRET }),
  "a workspace signed with the branch secret": () => sign({ secret: BRANCH_SECRET }),
  "a run relabelled as a branch": () => tamper(sign({ kind: "run", subject: "doc", secret: BRANCH_SECRET }), "v1.run", "v1.branch"),
  "a run of the server's own": () => sign({ kind: "run", subject: "wakeline/branch/doc" }),
  "a run without an id": () => sign({ kind: "run" }),
  "an unknown level": () => sign({ access: "admin" }),
  "nine ancestors": () => sign({ ancestors: range(9).map(String) }),
  "this very millisecond as its expiry": () => sign({ expiresAtMs: Date.now() }),
})) {
  test(`a capability for ${what} is refused`, async () => assertRefused(await info(make()), "unauthorized"))
}

test("a capability counts only as a bearer header, and a stranger's bad request is refused for being a stranger's", async () => {
  const { capability } = server
  for (const [path, headers] of [
    [`/v1/info?capability=${capability}`],
    ["/v1/info", { authorization: capability }],
    ["/v1/info", { authorization: `Basic ${capability}` }],
    ["/v1/runs?limit=bad&typo=1"],
    ["/v1/runs/%00/events?afterSeq=bad"],
  ]) {
    assertRefused(await server.request("GET", path, { capability: null, headers }), "unauthorized")
  }
  assertRefused(await server.request("GET", "/v1/runs?workspace=other"), "invalid_request", "workspace")
})

test("two workspaces share nothing, even where their ids are equal or would run together", async (t) => {
  const [ours, theirs] = [sign({ workspace: "a" }), sign({ workspace: "a/b" })]
  const identity = { sourceId: "s", sourceSeq: 0 }
  const watching = await (await connectSocket(t, server, ours)).replay({ scope: { prefix: "" } })
  const { next } = await server.ok("GET", "/v1/changes", { capability: ours })
  for (const runId of ["c", "b/c"]) await server.append(runId, logs(3), identity, { capability: theirs })
  assert.equal((await server.append("b/c", log("ours"), identity, { capability: ours })).lastSeq, 0)
  await until(() => watching.entries.length > 0)
  for (const { entries } of [watching, await readPage(server, { prefix: "" }, {}, { capability: ours })]) {
    assert.deepEqual(entries.map((entry) => entry.payload), ["ours"])
  }
  for (const path of ["/v1/runs", "/v1/runs?order=newest", `/v1/changes?after=${next}`]) {
    const { runs } = await server.ok("GET", path, { capability: ours })
    assert.deepEqual(runs.map((run) => [run.runId, run.headSeq]), [["b/c", 0]])
  }
  assert.equal((await revoke(ours, theirs)).status, 200)
  assert.deepEqual(await statuses([ours]), [200])
})

test("a prefix capability lists only its own runs, and a cursor does not reach past it", async () => {
  const capability = sign({ kind: "prefix", subject: "mine/", access: "read" })
  const { next } = await server.ok("GET", "/v1/changes", { capability })
  for (const runId of ["mine/1", "yours/1"]) await server.append(runId, log(runId))
  for (const path of ["/v1/runs", "/v1/runs?prefix=&order=newest", `/v1/changes?after=${next}`]) {
    assert.deepEqual((await server.ok("GET", path, { capability })).runs.map((run) => run.runId), ["mine/1"])
  }
  const probe = async (runId) => {
    const body = { protocolVersion: 1, scope: { prefix: "mine/" }, cursors: [{ runId }] }
    return (await server.request("POST", "/v1/sync/read", { capability, body })).text.replaceAll(runId, "")
  }
  assert.equal(await probe("yours/1"), await probe("yours/2"))
})

test("the server's own runs stay out of listings and prefixes", async () => {
  const capability = sign({ workspace: "hidden" })
  await revoke(sign(), capability)
  for (const prefix of ["", "wakeline/"]) {
    assert.deepEqual((await server.ok("GET", `/v1/runs?prefix=${prefix}`, { capability })).runs, [])
    assert.deepEqual(await readPage(server, { prefix }, {}, { capability }), { entries: [], cursors: [], done: true })
  }
})

test("a branch capability beside the first opens that branch alone, and a bad one is never ignored", async (t) => {
  const socket = await connectSocket(t, server)
  const runId = "wakeline/branch/doc"
  const branch = (claims) => sign({ kind: "branch", subject: "doc", access: "read", ...claims })
  const errors = async (scope, branchCapability) => {
    const headers = { "wakeline-branch-capability": branchCapability }
    const body = { protocolVersion: 1, scope, branchCapability }
    return [
      (await server.request("GET", runPath(scope.runId, "entries"), { headers })).json,
      (await server.request("POST", "/v1/sync/read", { body })).json,
      await socket.call("readRun", scope, undefined, { branchCapability }),
      await socket.replay({ scope, branchCapability }),
    ].map(({ error }) => error?.code)
  }
  const refused = Array(4).fill("unauthorized")
  assert.deepEqual(await errors({ runId }, branch()), Array(4).fill(undefined))
  assert.deepEqual(await errors({ runId }, branch({ subject: "doc2" })), refused)
  for (const bad of ["", "nonsense", sign(), branch({ workspace: "other" }), branch({ expiresAtMs: Date.now() })]) {
    assert.deepEqual(await errors({ runId: "ordinary" }, bad), refused)
  }
  const branchCapability = branch()
  const subscription = await socket.replay({ scope: { runId }, branchCapability })
  await revoke(branchCapability)
  assert.equal((await until(() => subscription.error)).code, "unauthorized")
  assert.ok((await socket.call("info")).result)
})

test("a child has its parent's subject unless it names one, and does not outlive it", async () => {
  const parent = sign({ kind: "prefix", subject: "p/", workspace: "w", expiresAtMs: Date.now() + 100_000 })
  const { prefix, workspace, access, expiresAtMs } = (await info(await mint(parent, { access: "steer" }))).json
  assert.deepEqual([prefix, workspace, access, expiresAtMs], ["p/", "w", "steer", Number(claimsOf(parent).expiresAtMs)])
})

test("an actor is set once: descendants carry it as sharedBy, and none can name another", async () => {
  const person = await mint(server.capability, { actor: "user-1" })
  const child = await mint(person)
  const people = [person, child, await mint(child, { branchId: "doc" })].map(claimsOf).map(({ actor, sharedBy }) => [actor, sharedBy])
  assert.deepEqual(people, [["user-1", ""], ["", "user-1"], ["", "user-1"]])
  for (const parent of [person, child]) assertRefused(await tryMint(parent, { actor: "user-2" }), "unauthorized")
})

test("a chain of minting ends at eight ancestors", async () => {
  let capability = sign()
  for (const _ of range(8)) capability = await mint(capability)
  assert.deepEqual([claimsOf(capability).ancestors.length, await statuses([capability])], [8, [200]])
  assertRefused(await tryMint(capability), "invalid_request")
})

for (const [fields, path] of [
  [{ ttlMs: 0 }, "ttlMs"],
  [{ ttlMs: -1 }, "ttlMs"],
  [{ ttlMs: undefined }, "ttlMs"],
  [{ access: "admin" }, "access"],
  [{ runId: "" }, "runId"],
  [{ runId: "wakeline/branch/doc" }, "runId"],
  [{ branchId: "" }, "branchId"],
  [{ branchId: "doc", access: "steer" }, "access"],
  [{ actor: "" }, "actor"],
  [{ actor: "\ud83d" }, "actor"],
  [{ runID: "typo" }, "runID"],
  [{ workspace: "other" }, "workspace"],
  [{ runId: "a", prefix: "a" }],
]) {
  test(`minting with ${JSON.stringify(fields)} is refused`, async () => {
    assertRefused(await tryMint(server.capability, fields), "invalid_request", path)
  })
}

test("a narrow capability revokes only its descendants, and a revocation takes theirs too", async () => {
  const parent = await mint(server.capability, { runId: "family" })
  const [child, sibling] = [await mint(parent), await mint(parent)]
  const [grandchild, nephew] = [await mint(child), await mint(sibling)]
  for (const target of [server.capability, parent, sibling, nephew]) assertRefused(await revoke(target, child), "unauthorized")
  for (const target of [child, child, nephew]) assert.equal((await revoke(target, parent)).status, 200)
  assert.deepEqual(await statuses([parent, sibling, child, grandchild, nephew]), [200, 200, 401, 401, 401])
})

test("a revocation outlives a crash, and reaches a branch capability minted from the revoked one", async (t) => {
  const own = await startServer(t, { env: keyEnv })
  const parent = sign()
  const body = { access: "read", ttlMs: 600_000, branchId: "doc" }
  const { capability: branch } = await own.ok("POST", "/v1/capabilities", { capability: parent, body })
  await own.ok("DELETE", revocation(parent))
  await own.kill()
  await own.start()
  assert.deepEqual(await statuses([own.capability, parent, branch], own), [200, 401, 401])
})

test("an append whose capability is revoked while its body is on the way writes nothing", async (t) => {
  const capability = sign()
  const tcp = await openTcp(t, { port: server.port, capability })
  const body = JSON.stringify(log(0))
  tcp.post(runPath("slow", "entries"), `Content-Length: ${body.length}`, "Expect: 100-continue")
  await until(() => tcp.received.includes("100 Continue"))
  await revoke(capability)
  tcp.socket.write(body)
  assertRefused(await until(tcp.response), "unauthorized")
  assert.deepEqual(await server.entries("slow"), [])
})

for (const [cause, prepare] of Object.entries({
  async "it expires"() {
    const capability = await server.mint("--access", "read", "--ttl", "3s")
    return { own: server, capability, notBeforeMs: Number(claimsOf(capability).expiresAtMs) }
  },
  async "its parent is revoked"() {
    const parent = sign()
    return { own: server, capability: await mint(parent), withdraw: () => revoke(parent) }
  },
  async "its key is removed"(t) {
    const own = await startServer(t, { config })
    await own.cli(["keys", "rotate"])
    return { own, capability: own.capability, withdraw: () => own.cli(["keys", "remove", claimsOf(own.capability).kid]) }
  },
})) {
  test(`a capability's idle streams and waits all end unauthorized when ${cause}`, async (t) => {
    const { own, capability, withdraw, notBeforeMs = 0 } = await prepare(t)
    await own.append(cause, log(0))
    const { next } = await own.ok("GET", "/v1/changes", { capability })
    const watch = own.request("GET", `/v1/changes?after=${next}&waitMs=30000`, { capability })
    const followers = await followEveryWay(t, own, cause, capability)
    await until(() => followers.every((follower) => follower.entries.length === 1))
    await withdraw?.()
    await until(() => followers.some((follower) => follower.isClosed))
    assert.ok(Date.now() >= notBeforeMs)
    await until(() => followers.every((follower) => follower.isClosed))
    assert.deepEqual(followers.map((follower) => follower.error?.code), Array(3).fill("unauthorized"))
    assertRefused(await watch, "unauthorized")
  })
}
