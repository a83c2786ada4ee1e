// Backoff, deadlines and renewal at their real lengths, on a clock that the test turns.

import assert from "node:assert/strict"
import { test } from "node:test"
import { mint } from "wakeline/server"
import { NOWHERE, frame, info } from "./support/client-mock.mjs"
import { follow, open, range } from "./support/client.mjs"

const STEP_MS = 20

/** Stops the clock at 0, and returns a function that turns it. */
function stopClock(t) {
  t.mock.timers.enable({ apis: ["setTimeout", "Date"] })
  return async (ms) => {
    for (const end = Date.now() + ms; Date.now() < end; t.mock.timers.tick(STEP_MS)) await new Promise(setImmediate)
  }
}

/** A subscribed client whose every socket is accepted and handed to `serve`. Its plain requests fail. */
async function served(t, serve, options) {
  const [attempts, sent] = [[], []]
  const openSocket = (_url, events) => {
    attempts.push(Date.now())
    const say = (message) => events.message(JSON.stringify(message))
    const send = (text) => {
      const message = JSON.parse(text)
      sent.push({ atMs: Date.now(), ...message })
      if (message.type === "hello") say({ type: "ready", ...info() })
      if (message.type === "subscribe") serve({ id: message.id, say, drop: events.close })
    }
    events.open()
    return { send, close() {} }
  }
  const fetch = () => (attempts.push(Date.now()), Promise.reject(new TypeError("dropped")))
  const client = await open(t, NOWHERE, "websocket", { transport: { openSocket, fetch }, ...options })
  follow(client.subscribe({ scope: { runId: "r" } }))
  return { client, attempts, sent: (type) => sent.filter((message) => message.type === type) }
}

const waits = (times) => times.slice(1).map((time, index) => time - times[index])
const mean = (numbers) => numbers.reduce((sum, number) => sum + number) / numbers.length

test("500 clients that are accepted and then dropped back off to 5 s at most, and spread out", async (t) => {
  const turn = stopClock(t)
  const crowd = await Promise.all(range(500).map(() => served(t, ({ drop }) => drop())))
  await turn(60_000)
  const all = crowd.map(({ attempts }) => waits(attempts))
  const means = range(10).map((round) => mean(all.map((own) => own[round])))
  for (const round of range(4)) assert.ok(means[round + 1] > 1.5 * means[round], String(means))
  assert.ok(means[0] < 500 && means[9] > 2500, String(means))
  assert.ok(Math.max(...all.flat()) <= 5000 + 2 * STEP_MS)
  const tenths = new Map()
  for (const time of crowd.flatMap(({ attempts }) => attempts).filter((at) => at > 3000)) {
    tenths.set(Math.floor(time / 100), (tenths.get(Math.floor(time / 100)) ?? 0) + 1)
  }
  assert.ok(Math.max(...tenths.values()) < 100, "a fifth of the crowd came back within a tenth of a second")
})

test("a connection that delivered an entry resets the backoff, and the next resumes after that entry", async (t) => {
  const turn = stopClock(t)
  let usefulAtMs
  const { attempts, sent } = await served(t, ({ id, say, drop }) => {
    if (Date.now() > 30_000 && !usefulAtMs) {
      usefulAtMs = Date.now()
      say({ id, ...frame(0, 0, [0]) })
    }
    drop()
  })
  await turn(45_000)
  const at = attempts.indexOf(usefulAtMs)
  assert.ok(waits(attempts)[at - 1] > 1000 && waits(attempts)[at] < 500, String(waits(attempts)))
  assert.equal(sent("subscribe").at(-1).cursors[0].afterSeq, 0)
})

test("a server that asks for a wait longer than the cap gets it", async (t) => {
  const turn = stopClock(t)
  const error = { code: "unavailable", message: "stopping", retryAfterMs: 20_000 }
  const { client, attempts } = await served(t, ({ say }) => say({ type: "refused", error }))
  await turn(30_000)
  assert.deepEqual(client.status.current, { state: "reconnecting", error })
  assert.ok(attempts.length === 2 && attempts[1] >= 20_000, String(attempts))
})

test("a socket or a request that never gets through is given up at a deadline, and the other is tried", async (t) => {
  const [turn, log] = [stopClock(t), []]
  const openSocket = () => (log.push("open"), { send() {}, close: () => log.push("close") })
  const fetch = (_url, { signal }) => new Promise(() => (log.push("fetch"), signal.addEventListener("abort", () => log.push("abort"))))
  await open(t, NOWHERE, "websocket", { transport: { openSocket, fetch } })
  await turn(25_000)
  assert.deepEqual(log, ["open", "close", "fetch", "abort", "open"])
})

test("heartbeats keep an idle connection, and 35 s without one reconnects with smaller frames", async (t) => {
  const turn = stopClock(t)
  let beat
  const { attempts, sent } = await served(t, ({ say }) => (beat = () => say({ type: "heartbeat" })))
  for (const _ of range(6)) await turn(10_000).then(beat)
  await turn(34_900)
  assert.equal(attempts.length, 1)
  await turn(1000)
  const [before, after] = sent("subscribe")
  assert.ok(after.maxBytes < before.maxBytes)
})

test("a capability function is asked before each expiry, and after it throws, with no new connection", async (t) => {
  const [turn, asked] = [stopClock(t), []]
  const capability = () => {
    if (asked.push(Date.now()) === 2) throw new Error("the backend is away")
    return mint({ secret: "s".repeat(32), access: "read", ttlMs: 10_000 }).capability
  }
  const { attempts, sent } = await served(t, () => {}, { capability })
  await turn(30_000)
  const hellos = sent("hello")
  assert.deepEqual([attempts.length, asked.length, new Set(hellos.map((hello) => hello.capability)).size], [1, 5, 4])
  assert.ok(waits(hellos.map((hello) => hello.atMs)).every((ms) => ms < 10_000))
})
