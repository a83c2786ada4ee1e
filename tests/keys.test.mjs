// Signing keys and `wakeline mint`: where keys come from, rotating and removing them, and that secrets never print.

import assert from "node:assert/strict"
import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { test } from "node:test"
import { range } from "./support/http.mjs"
import { startServer, tempFolder, until, wakeline } from "./support/server.mjs"
import { SECRET, claimsOf, keyEnv, sign } from "./support/signing.mjs"

const status = async (server, capability) => (await server.request("GET", "/v1/info", { capability })).status
const secretsIn = (path) => [...readFileSync(path, "utf8").matchAll(/secret = "(.*)"/g)].map(([, secret]) => secret)

test("first mints that race agree on one key file, for its owner only, which a later server uses", async (t) => {
  const data = join(tempFolder(), "data")
  const minted = await Promise.all(range(5).map(() => wakeline(["mint", "--data", data, "--access", "read"])))
  assert.equal(statSync(join(data, "keys.toml")).mode & 0o777, 0o600)
  const secrets = secretsIn(join(data, "keys.toml"))
  assert.deepEqual([new Set(secrets).size, secrets.every((secret) => secret.length >= 32)], [2, true])
  const server = await startServer(t, { env: { WAKELINE_DATA: data } })
  for (const { stdout } of minted) assert.equal(await status(server, stdout.trim()), 200)
})

test("mint's flags become the claims, and --json adds the id and the expiry", async () => {
  const args = ["mint", "--workspace", "w", "--run", "r/1", "--access", "steer", "--ttl", "7d", "--actor", "user-1", "--json"]
  const minted = JSON.parse((await wakeline(args, { cwd: tempFolder(), env: keyEnv })).stdout)
  const { capabilityId, expiresAtMs } = minted
  const claims = { kind: "run", subject: "r/1", workspace: "w", access: "steer", actor: "user-1", capabilityId, expiresAtMs }
  assert.deepEqual(minted, { capability: sign({ ...claims, issuedAtMs: expiresAtMs - 7 * 86_400_000 }), capabilityId, expiresAtMs })
})

for (const [flags, reason, env] of [
  [["--ttl", "0s"], /ttl/],
  [["--run", ""], /--run/],
  [["--workspace", ""], /--workspace/],
  [["--run", "a", "--prefix", "a"], /--prefix/],
  [[], /WAKELINE_SECRET.*32/, { WAKELINE_SECRET: SECRET.slice(0, 31) }],
  [[], /WAKELINE_BRANCH_SECRET.*32/, { WAKELINE_BRANCH_SECRET: SECRET.slice(0, 31) }],
  [[], /WAKELINE_KEY_ID/, { WAKELINE_KEY_ID: "alone" }],
]) {
  test(`mint with ${JSON.stringify(env ? Object.keys(env) : flags)} wrong says so, and prints no capability or secret`, async () => {
    const { code, stdout, stderr } = await wakeline(["mint", "--access", "read", ...flags], { cwd: tempFolder(), env })
    assert.deepEqual([code > 0, stdout], [true, ""])
    assert.match(stderr, reason)
    assert.ok(!stderr.includes(SECRET.slice(0, 31)))
  })
}

test("rotating keeps old capabilities and their children on the old key, and removing it ends them", async (t) => {
  const server = await startServer(t, { env: { WAKELINE_LOG: "debug" } })
  const old = server.capability
  const { kid } = claimsOf(old)
  const refused = await server.cli(["keys", "remove", kid])
  assert.deepEqual([refused.code > 0, /rotate/.test(refused.stderr)], [true, true])
  const printed = [await server.cli(["keys", "rotate"]), await server.cli(["keys", "list"])]
  assert.match(printed[1].stdout, new RegExp(`workspace +${kid} +retired`))
  const secrets = secretsIn(join(server.data, "keys.toml"))

  const fresh = await server.mint("--access", "write")
  assert.deepEqual([await status(server, fresh), await status(server, old)], [200, 200])
  const { capability: child } = await server.ok("POST", "/v1/capabilities", { body: { access: "read", ttlMs: 600_000 } })
  assert.deepEqual([claimsOf(fresh).kid === kid, claimsOf(child).kid], [false, kid])

  printed.push(await server.cli(["keys", "remove", kid]))
  await until(async () => (await status(server, old)) === 401)
  assert.deepEqual([await status(server, fresh), await status(server, child)], [200, 401])
  assert.equal(statSync(join(server.data, "keys.toml")).mode & 0o777, 0o600)
  assert.equal(secrets.length, 4)
  for (const secret of secrets) assert.ok(!(JSON.stringify(printed) + server.log).includes(secret))
})

test("a 32-byte secret in the environment needs no key file, and displaces one that is there", async (t) => {
  const env = { WAKELINE_SECRET: SECRET.slice(0, 32), WAKELINE_KEY_ID: "main", WAKELINE_LOG: "debug" }
  const plain = await startServer(t, { env })
  assert.equal(existsSync(join(plain.data, "keys.toml")), false)
  const server = await startServer(t)
  await server.kill()
  await server.start(env)
  assert.deepEqual([await status(server, plain.capability), await status(server, server.capability)], [200, 401])
  assert.ok(!(plain.log + server.log).includes(env.WAKELINE_SECRET))
})

test("a damaged key file leaves a running server its keys, stops a new one, and is neither quoted nor replaced", async (t) => {
  const server = await startServer(t)
  const path = join(server.data, "keys.toml")
  const [secret] = secretsIn(path)
  const damaged = readFileSync(path, "utf8").replace(`${secret}"`, secret)
  writeFileSync(path, damaged)
  await until(() => server.log.includes("keys.toml"))
  assert.equal(await status(server, server.capability), 200)
  await server.kill()
  await assert.rejects(server.start(), /keys\.toml/)
  assert.ok(!server.log.includes(secret))
  assert.equal(readFileSync(path, "utf8"), damaged)
})

test("key_file names a key file outside the data folder", async (t) => {
  const data = tempFolder()
  const { stdout } = await wakeline(["mint", "--data", data, "--access", "read"])
  const server = await startServer(t, { config: `key_file = ${JSON.stringify(join(data, "keys.toml"))}` })
  assert.equal(await status(server, stdout.trim()), 200)
})
