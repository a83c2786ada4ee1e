// Capabilities in the client: minting offline, renewing, and what a refusal leads to.

import assert from "node:assert/strict"
import { join } from "node:path"
import { after, test } from "node:test"
import { WakelineError } from "wakeline"
import { mint } from "wakeline/server"
import { follow, newRun, numbered, open, overBoth, payloads, range, recording, refusal, transportOf } from "./support/client.mjs"
import { root, start, startServer, until } from "./support/server.mjs"

const env = {
  WAKELINE_SECRET: "the secret that a backend shares with its server",
  WAKELINE_KEY_ID: "main",
  WAKELINE_BRANCH_SECRET: "another secret, which is only for branches",
  WAKELINE_BRANCH_KEY_ID: "docs",
}
const server = await startServer({ after }, { env })
Object.assign(process.env, env)

const HOUR_MS = 3_600_000
const lasting = (options) => mint({ access: "read", ttlMs: HOUR_MS, ...options })

/** A capability function whose first answer lasts `firstMs`. `minted` lists its answers. */
function renewing(firstMs, subject) {
  const minted = []
  const ask = async () => {
    minted.push(lasting({ ...subject, ttlMs: minted.length ? HOUR_MS : firstMs }))
    return minted.at(-1).capability
  }
  return Object.assign(ask, { minted })
}

/** Appends one entry after another until `isOver`, and once more. Returns how many. */
async function appendUntil(runId, isOver) {
  let count = 0
  await until(() => server.append(runId, numbered(1, count++)).then(isOver))
  await server.append(runId, numbered(1, count++))
  return count
}

overBoth((kind) => {
  test("a new capability takes over the live connection before the old expires, without a gap", async (t) => {
    const [runId, capability, transport, states] = [newRun(), renewing(6000), recording(transportOf(kind)), new Set()]
    const client = await open(t, server, kind, { capability, transport })
    const seen = follow(client.subscribe({ scope: { runId } }))
    await seen.subscription.caughtUp
    client.status.watch(({ state }) => states.add(state))
    const count = await appendUntil(runId, () => Date.now() > capability.minted[0].expiresAtMs + 200)
    assert.deepEqual(payloads(await seen.reach(count)), range(count))
    assert.deepEqual([capability.minted.length, transport.sockets, [...states]], [2, kind === "websocket" ? 1 : 0, ["online"]])
  })

  test("a client whose capability expired while it slept resumes without a gap", async (t) => {
    const [runId, ttlMs] = [newRun(), 2500]
    const script = join(root, "tests", "support", "client-sleeper.mjs")
    const { child, output } = start(process.execPath, [script, server.url, runId, kind, ttlMs], { env })
    t.after(() => child.kill("SIGKILL"))
    await server.append(runId, numbered(1))
    await until(() => output.stdout)
    child.kill("SIGSTOP")
    const expiredAtMs = Date.now() + ttlMs + 200
    const count = 1 + (await appendUntil(runId, () => Date.now() > expiredAtMs))
    child.kill("SIGCONT")
    await until(() => output.stderr || output.stdout.endsWith(`\n${count - 1}\n`))
    assert.deepEqual(output, { stdout: `${range(count).join("\n")}\n`, stderr: "" })
  })

  test("an idle subscription on a plain string ends unauthorized when that expires", async (t) => {
    const { capability, expiresAtMs } = lasting({ ttlMs: 1000 })
    const client = await open(t, server, kind, { capability })
    await assert.rejects(client.subscribe({ scope: { runId: newRun() }, apply() {} }).finished, refusal("unauthorized"))
    assert.ok(Date.now() >= expiresAtMs)
  })

  test("a revoked capability is replaced by asking once more, and the consumer never knows", async (t) => {
    const [runId, capability] = [newRun(), renewing(HOUR_MS)]
    const seen = follow((await open(t, server, kind, { capability })).subscribe({ scope: { runId } }))
    for (const round of range(2)) {
      await server.append(runId, numbered(1, round))
      await seen.reach(round + 1)
      await server.ok("DELETE", `/v1/capabilities/${capability.minted[round].capabilityId}`)
      await until(() => capability.minted.length === round + 2)
    }
    await server.append(runId, numbered(1, 2))
    assert.deepEqual(payloads(await seen.reach(3)), range(3))
  })

  for (const [what, options, state] of [
    ["forged", { secret: "x".repeat(32) }, "refused"],
    ["for another run", { runId: "other" }, "online"],
  ]) {
    test(`a capability that is ${what} is asked about once more, then reaches the consumer; later work asks afresh`, async (t) => {
      let [asked, isMended] = [0, false]
      const client = await open(t, server, kind, { capability: () => (asked++, lasting(isMended ? {} : options).capability) })
      await assert.rejects(client.subscribe({ scope: { runId: "r" } }).caughtUp, refusal("unauthorized"))
      assert.deepEqual([asked, client.status.current.state], [2, state])
      isMended = true
      await client.subscribe({ scope: { runId: "r" } }).caughtUp
    })
  }

  test("a capability function that throws a refusal, or returns no string, ends what waits for it", async (t) => {
    for (const [capability, code] of [
      [() => Promise.reject(new WakelineError({ code: "unauthorized", message: "signed out" })), "unauthorized"],
      [() => lasting(), "invalid_request"],
    ]) {
      await assert.rejects((await open(t, server, kind, { capability })).info(), refusal(code))
    }
  })

  test("a branchCapability function is renewed under its subscription, where a string ends it", async (t) => {
    const [prefix, client, branchCapability] = [newRun(), await open(t, server, kind), renewing(1500, { branchId: "doc" })]
    const fixed = lasting({ branchId: "doc", ttlMs: 1500 }).capability
    const renewed = follow(client.subscribe({ scope: { prefix }, branchCapability }))
    const expiring = follow(client.subscribe({ scope: { prefix }, branchCapability: fixed }))
    const count = await appendUntil(prefix, () => expiring.error && Date.now() > branchCapability.minted[0].expiresAtMs)
    refusal("unauthorized")(expiring.error)
    assert.deepEqual(payloads(await renewed.reach(count)), range(count))
    assert.ok(branchCapability.minted.length > 1)
  })

  test("every call that takes a branchCapability asks its function once more when it is refused", async (t) => {
    const client = await open(t, server, kind)
    for (const call of [
      (options) => client.runs.list(options),
      (options) => client.read({ scope: { runId: "r" }, ...options }),
      (options) => client.readRun("r", options),
    ]) {
      const answers = ["stale", lasting({ branchId: "doc" }).capability]
      await call({ branchCapability: () => answers.shift() })
      assert.deepEqual(answers, [])
      await assert.rejects(call({ branchCapability: () => "stale" }), refusal("unauthorized"))
    }
  })
}, { concurrency: true, timeout: 60_000 })

test("what mint signs offline is accepted, as it was asked for, by a server with the same secret", async () => {
  for (const claims of [
    { access: "write", actor: "é 😀" },
    { access: "steer", workspace: "acme", prefix: "user/7/" },
    { access: "read", runId: "a/b" },
    { access: "write", branchId: "doc" },
  ]) {
    const before = Date.now()
    const { capability, ...minted } = lasting(claims)
    const { limits: _limits, nowMs, ...info } = await server.ok("GET", "/v1/info", { capability })
    assert.deepEqual(info, { workspace: "default", ...claims, ...minted })
    assert.ok(minted.expiresAtMs >= before + HOUR_MS && minted.expiresAtMs <= nowMs + HOUR_MS)
    assert.equal(encodeURIComponent(capability), capability)
  }
  const status = async (options) => (await server.request("GET", "/v1/info", lasting(options))).status
  assert.equal(await status({ secret: env.WAKELINE_SECRET, keyId: "main" }), 200)
  assert.deepEqual([await status({ secret: "x".repeat(32) }), await status({ keyId: "other" })], [401, 401])
})

test("mint refuses what could not be a sound capability, and never prints the secret", (t) => {
  for (const options of [
    { secret: "thirty-one bytes of this secret" },
    { ttlMs: 0 },
    { ttlMs: -1 },
    { ttlMs: NaN },
    { ttlMs: Infinity },
    { ttlMs: "1h" },
    { ttlMs: undefined },
    { access: "admin" },
    { access: "steer", branchId: "doc" },
    { runId: "" },
    { runId: undefined },
    { runId: null },
    { runId: "\ud83d" },
    { runId: "a", prefix: "a" },
    { run: "a" },
    { actor: "\udc00" },
    { workspace: "" },
    { keyId: "" },
  ]) {
    const isRefusal = (error) => refusal("invalid_request")(error) && !error.message.includes(options.secret ?? env.WAKELINE_SECRET)
    assert.throws(() => lasting(options), isRefusal, String(Object.entries(options)))
  }
  delete process.env.WAKELINE_SECRET
  t.after(() => Object.assign(process.env, env))
  assert.throws(lasting, refusal("invalid_request", { path: "secret" }))
})
