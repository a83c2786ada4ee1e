// `wakeline exec` holds its run: viewers learn of its death, and no second producer mixes in by accident.

import assert from "node:assert/strict"
import { after, test } from "node:test"

import { gate, launch, recorded } from "./support/cli.mjs"
import { runPath, startServer, until } from "./support/server.mjs"

const server = await startServer({ after })
const text = async (runId) => (await recorded(server, runId)).toString()
const listed = async (runId) => (await server.ok("GET", `/v1/runs?prefix=${runId}`)).runs[0]
const second = (runId, ...flags) => server.cli(["exec", runId, ...flags, "--", "echo", "second"])

/** An `exec` that has recorded "first", and prints "late" and ends when `finish` is called. */
async function holding(t, runId, ...flags) {
  const end = gate()
  const exec = launch(server, ["exec", runId, ...flags, "--", "sh", "-c", `echo first; ${end.wait}; echo late`])
  const finish = () => (end.open(), exec.done)
  t.after(finish)
  await until(async () => (await text(runId)) === "first\n")
  return { ...exec, finish }
}

async function assertNotStarted(result, message) {
  const { code, stdout, stderr } = await result
  assert.deepEqual({ failed: code !== 0, stdout }, { failed: true, stdout: "" })
  assert.match(stderr, message)
}

test("while exec runs, nobody else writes to its run or closes it", async (t) => {
  const exec = await holding(t, "held")
  await assertNotStarted(second("held"), /not started.*--takeover/)
  await assertNotStarted(server.cli(["append", "held", "--text"], { input: "x" }), /fence_lost/)
  await assertNotStarted(server.cli(["close", "held", "--status", "failed"]), /fence_lost/)
  await exec.finish()
  assert.deepEqual([await text("held"), (await listed("held")).status], ["first\nlate\n", "succeeded"])
})

test("a second exec on a finished run starts only once that is deleted", async () => {
  await server.cli(["exec", "twice", "--", "echo", "first"])
  await assertNotStarted(second("twice"), /not started.*closed.*wakeline delete/)
  await server.cli(["delete", "twice"])
  assert.equal((await second("twice")).code, 0)
  assert.equal(await text("twice"), "second\n")
})

test("a silent command keeps its run for longer than one lease", async (t) => {
  await holding(t, "silent", "--lease", "3s")
  const { expiresAtMs } = await server.ok("PUT", runPath("yardstick", "lease"), { body: { fence: "f", ttlMs: 3500 } })
  await until(() => Date.now() > expiresAtMs)
  await assertNotStarted(second("silent"), /--takeover/)
})

test("after kill -9 the run is said to have stalled, and the next exec needs no --takeover", async (t) => {
  const exec = await holding(t, "killed", "--lease", "1s")
  exec.child.kill("SIGKILL")
  await until(async () => (await listed("killed")).health === "stalled")
  const { eventType, payload } = (await server.entries("killed")).at(-1)
  assert.deepEqual([eventType, payload, (await listed("killed")).closed], ["wakeline.run.health", { health: "stalled" }, false])
  assert.equal((await second("killed")).code, 0)
  const { health, status } = await listed("killed")
  assert.deepEqual([health, status, await text("killed")], ["ok", "succeeded", "first\nsecond\n"])
})

for (const [runId, args, output, status] of [
  ["taken", ["exec", "taken", "--takeover", "--", "echo", "second"], "first\nsecond\n", "succeeded"],
  ["stopped", ["close", "stopped", "--status", "cancelled", "--takeover"], "first\n", "cancelled"],
]) {
  test(`${args[0]} --takeover displaces an exec, whose command goes on unrecorded`, async (t) => {
    const exec = await holding(t, runId)
    assert.equal((await server.cli(args)).code, 0)
    const { code, stdout, stderr } = await exec.finish()
    assert.deepEqual({ code, stdout }, { code: 0, stdout: "first\nlate\n" })
    assert.match(stderr, /the run is incomplete/)
    assert.deepEqual([await text(runId), (await listed(runId)).status], [output, status])
  })
}

test("a run that is deleted under exec does not come back", async (t) => {
  const exec = await holding(t, "deleted")
  await server.cli(["delete", "deleted"])
  assert.match((await exec.finish()).stderr, /was deleted[^]*incomplete/)
  assert.equal(await listed("deleted"), undefined)
})

for (const lease of ["0s", "2d"]) {
  test(`--lease ${lease} is refused before the command starts`, () => assertNotStarted(second("bad", "--lease", lease), /lease|ttlMs/))
}
