// What the tests of backups, exports and damage share: a database with a run in every state, and all that can be read of it.

import assert from "node:assert/strict"
import { copyFileSync, readdirSync } from "node:fs"
import { join } from "node:path"

import { log, logs, range } from "./http.mjs"
import { runPath, startServer } from "./server.mjs"

export const FENCE = "the-holder-of-the-lease"
export const TOKENS = String.raw`{"z":9007199254740993,"a":[1.10,-0,1E400],"s":"\u0000\ud83d\/é😀","z":null}`
const RUNS = ["plain", "exact", "large", "compacted", "rewound", "deleted", "reborn", "closed", "leased", "a/ü b", "never"]

/** Runs a command that must succeed, and returns what it printed. */
export async function succeeds(server, args, options) {
  const { code, stdout, stderr } = await server.cli(args, options)
  assert.equal(code, 0, stderr)
  return stdout
}

/** Runs a command that must fail in words that match, and leave no draft behind. */
export async function fails(server, args, words, options) {
  const { code, stdout, stderr } = await server.cli(args, options)
  assert.equal(code, 1, `${args.join(" ")}: ${stdout.slice(0, 200)}${stderr}`)
  assert.match(stderr, words)
  assert.deepEqual(readdirSync(server.folder, { recursive: true }).filter((name) => name.includes("draft")), [])
  return { stdout, stderr }
}

/** Mints a capability and revokes it. */
export async function revoked(server) {
  const { capability, capabilityId } = await server.ok("POST", "/v1/capabilities", { body: { access: "read", ttlMs: 600_000 } })
  await server.ok("GET", "/v1/runs", { capability })
  await server.ok("DELETE", `/v1/capabilities/${capabilityId}`)
  return capability
}

export const statusFor = async (server, capability) => (await server.request("GET", "/v1/runs", { capability })).status

/** A stopped server with an empty database, and the keys and capability of `source`. */
export async function twinOf(t, source) {
  const twin = await startServer(t)
  await twin.kill("SIGTERM")
  copyFileSync(join(source.data, "keys.toml"), join(twin.data, "keys.toml"))
  twin.capability = source.capability
  return twin
}

/** Returns a capability for the second workspace. Texts that begin with "erased" are gone when it returns. */
export async function populate(server) {
  const post = (runId, leaf, body, query) => server.ok("POST", runPath(runId, leaf, query), { body })
  const put = (runId, leaf, body) => server.ok("PUT", runPath(runId, leaf), { body })
  const view = (runId, seq, state) => put(runId, "snapshots/view", { projectionVersion: 1, seq, state })
  const from = (sourceSeq) => ({ sourceId: 'pro"ducer/é', sourceSeq })

  for (const sourceSeq of range(3)) await server.append("plain", logs(2), from(sourceSeq))
  await server.append("exact", `{"eventType":"log","payload":${TOKENS},"meta":{"n":1.0}}`)
  await server.append("exact", { eventType: "control.state", payload: { status: "waiting" } })
  await put("exact", "snapshots/view", `{"projectionVersion":1,"seq":0,"state":${TOKENS}}`)
  await put("exact", "checkpoint", `{"seq":1,"state":${TOKENS}}`)
  await server.append("large", range(900).map((index) => log(`${index} `.repeat(30))), from(0))
  await server.append("a/ü b", log(null))

  await server.append("compacted", log("erased whole"), from(0))
  await server.append("compacted", [log("erased in part"), log("above the floor")], from(1))
  await view("compacted", 1, { count: 2 })
  await post("compacted", "compact", { throughSeq: 1 })

  await server.append("rewound", [log("stands"), log("set aside in part")], from(0))
  await server.append("rewound", log("set aside whole"), from(1))
  await view("rewound", 2, "erased by the rewind")
  await post("rewound", "rewind", { afterSeq: 0 }, { generation: 0 })
  await server.append("rewound", [log("second try"), log("set aside later")])
  await post("rewound", "rewind", { afterSeq: 1 }, { generation: 1 })

  for (const runId of ["deleted", "reborn"]) {
    await server.append(runId, log("erased with its run"), from(0))
    await view(runId, 0, "erased with its run")
    await server.ok("DELETE", runPath(runId))
  }
  await server.append("reborn", log("new life"))

  await server.append("closed", log("done"), from(0))
  await post("closed", "close", { status: "succeeded" })
  await put("leased", "lease", { fence: FENCE, ttlMs: 3_600_000 })

  const capability = await server.mint("--workspace", "other", "--access", "write")
  await server.append("plain", log("of the other workspace"), undefined, { capability })
  return capability
}

/** The exact text of every kind of read, refusals included, by its path. */
export async function readings(server, capability = server.capability) {
  const cursors = [0, 1, 2].flatMap((generation) => [0, 1, 2].map((afterSeq) => ({ generation, afterSeq })))
  const queries = [{ limit: 1024 }, { from: "earliest" }, { last: 2 }, ...cursors]
  const paths = RUNS.flatMap((runId) => [
    ...queries.map((query) => runPath(runId, "entries", query)),
    runPath(runId, "snapshots/view", { projectionVersion: 1 }),
    runPath(runId, "checkpoint"),
  ])
  const texts = {}
  for (const path of ["/v1/runs", "/v1/runs?order=newest", ...paths]) {
    const { status, text } = await server.request("GET", path, { capability })
    assert.ok([200, 404, 409, 410].includes(status), `${path}: ${status} ${text}`)
    texts[path] = text
  }
  return texts
}
