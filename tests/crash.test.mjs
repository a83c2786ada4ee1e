// Killing the server under load, and filling its disk: what it acknowledged or showed is there afterwards, once.

import assert from "node:assert/strict"
import { test } from "node:test"
import { KIB, entryOfBytes, log, range, readPages, seqs } from "./support/http.mjs"
import { binary, runPath, start, startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"
import { openEvents } from "./support/sse.mjs"

const IN_FLIGHT = 400

// The store writes its index in bulk after 16,384 appends or 2,048 runs. The rounds stop short of each, and pass each.
const ROUNDS = [
  { appends: 50, runs: 3 },
  { appends: 2000, runs: 1000 },
  { appends: 15_000, runs: 1000 },
  { appends: 1900, runs: 3000 },
  { appends: 3000, runs: 3000 },
  { appends: 500, runs: 1 },
]

const place = (entry) => `${entry.runId} ${entry.seq}`

test("killed again and again, the server loses no acknowledged entry, repeats none, and showed none that it lacks", async (t) => {
  const server = await startServer(t)
  /** Each append is two entries whose payload is its index here. */
  const appends = []
  const shown = []
  const cursors = new Map()

  async function send(socket, append) {
    const { runId, sourceSeq } = append
    const { result, error } = await socket.call("append", { runId, sourceId: "load", sourceSeq }, [log(sourceSeq), log(sourceSeq)])
    if (error) assert.equal(error.code, "transport_failed")
    else append.firstSeq = result.firstSeq
    return result
  }

  async function checkJournal() {
    const entries = (await readPages(server, { prefix: "" }, { limit: 1024 })).flatMap((page) => page.entries)
    const stored = new Map(entries.map((entry) => [place(entry), entry]))
    assert.deepEqual([entries.length, stored.size], [2 * appends.length, 2 * appends.length])
    for (const { runId, firstSeq, sourceSeq } of appends) {
      for (const seq of [firstSeq, firstSeq + 1]) assert.equal(stored.get(place({ runId, seq }))?.payload, sourceSeq)
    }
    for (const entry of entries) assert.ok(entry.seq === 0 || stored.has(place({ runId: entry.runId, seq: entry.seq - 1 })))
    for (const entry of shown.splice(0)) assert.equal(JSON.stringify(stored.get(place(entry))), JSON.stringify(entry))
  }

  for (const round of ROUNDS) {
    const follower = await connectSocket(t, server)
    const subscription = await follower.replay({ scope: { prefix: "" }, cursors: [...cursors.values()], credit: 4096 })
    const stream = await openEvents(t, server, "run/0")
    const socket = await connectSocket(t, server)
    let [acknowledged, killed] = [0]
    const write = async () => {
      while (!killed) {
        appends.push({ runId: `run/${appends.length % round.runs}`, sourceSeq: appends.length })
        if (!(await send(socket, appends.at(-1)))) return
        if (++acknowledged === round.appends) killed = server.kill()
      }
    }
    await Promise.all(range(IN_FLIGHT).map(write))
    assert.equal((await killed).signal, "SIGKILL")
    assert.deepEqual([await follower.ending(), subscription.error, stream.error], [undefined, undefined, undefined])
    for (const { fromSeq, cursor, entries } of subscription.frames) {
      assert.equal(fromSeq, (cursors.get(cursor.runId)?.afterSeq ?? -1) + 1)
      cursors.set(cursor.runId, cursor)
      shown.push(...entries)
    }
    shown.push(...stream.entries)

    await server.start()
    const again = await connectSocket(t, server)
    const answered = appends.filter((append) => append.firstSeq !== undefined)
    for (const append of [...answered.slice(0, 20), ...answered.slice(-20)]) {
      const { status, firstSeq } = await send(again, { ...append })
      assert.deepEqual([status, firstSeq], ["duplicate", append.firstSeq])
    }
    await Promise.all(appends.filter((append) => append.firstSeq === undefined).map((append) => send(again, append)))
    await checkJournal()
  }

  const heads = new Map()
  for (const { runId } of appends) heads.set(runId, (heads.get(runId) ?? -1) + 2)
  assert.ok(appends.length > 16_384 && heads.size > 2048 && cursors.size > 0)
  for (const order of ["id", "newest"]) {
    const listed = []
    for (let page = { next: "" }; page.next !== undefined; listed.push(...page.runs)) {
      page = await server.ok("GET", `/v1/runs?order=${order}&limit=1024${page.next && `&after=${page.next}`}`)
    }
    assert.deepEqual(listed.map((run) => `${run.runId},${run.headSeq}`).toSorted(), [...heads].map(String).toSorted())
  }
})

test("when the database cannot grow, an append fails with 503 in the server's own words, and a resend later lands once", async (t) => {
  const server = await startServer(t)
  await server.kill()
  const script = `trap "" XFSZ; ulimit -f 2048; exec "$0" serve --listen 127.0.0.1:${server.port}`
  const cramped = start("sh", ["-c", script, binary], { cwd: server.folder })
  t.after(() => cramped.child.kill("SIGKILL"))
  await until(() => cramped.output.stdout.includes("listening"))
  const stream = await openEvents(t, server, "run")
  const append = (sourceSeq) => {
    return server.request("POST", runPath("run", "entries", { sourceId: "s", sourceSeq }), { body: entryOfBytes(200 * KIB) })
  }

  let count = 0
  const { status, json } = await until(async () => {
    const response = await append(count)
    if (response.status !== 200) return response
    count++
  })
  assert.equal(status, 503)
  assert.match(json.error.code, /^(unavailable|outcome_unknown)$/)
  assert.doesNotMatch(json.error.message, /sqlite|I\/O|disk is full/i)
  await until(() => /I\/O|disk is full/.test(cramped.output.stderr))
  assert.deepEqual(seqs(await server.entries("run")), range(count))
  assert.ok(count > 0 && stream.entries.length <= count)

  cramped.child.kill("SIGKILL")
  await cramped.done
  await server.start()
  assert.equal((await append(count)).json.firstSeq, count)
  assert.deepEqual(seqs(await server.entries("run")), range(count + 1))
})
