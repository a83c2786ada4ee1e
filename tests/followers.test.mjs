// Many followers and stalled ones: each gets every entry once and in order, and none costs the others.

import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import { test } from "node:test"
import { transports } from "./support/follow.mjs"
import { MIB, entryOfBytes, limits, log, logs, range, seqs } from "./support/http.mjs"
import { startServer, until } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"
import { openEvents } from "./support/sse.mjs"

const residentMib = (server) => Number(execFileSync("ps", ["-o", "rss=", "-p", String(server.pid)])) / 1024

for (const [name, follow] of Object.entries(transports)) {
  test(`200 followers who join over ${name} during constant appends each get every entry once, in order`, async (t) => {
    // A cache this small makes followers cross between the database and memory.
    const server = await startServer(t, { config: limits({ cache_bytes: 8192 }) })
    const followers = []
    let count = 0
    const write = async () => {
      while (followers.length < 200) count = Math.max(count, (await server.append("busy", logs(3))).lastSeq + 1)
    }
    const join = async () => {
      while (followers.length < 200) {
        const before = count
        followers.push(...(await Promise.all(range(10).map(() => follow(t, server, "busy")))))
        await until(() => followers.length === 200 || count > before)
      }
    }
    await Promise.all([write(), write(), join()])
    await server.append("busy", log("last"))
    const written = await server.entries("busy")
    await until(() => followers.every((follower) => follower.entries.at(-1)?.payload === "last"), "every follower", 60_000)
    for (const follower of followers) assert.equal(JSON.stringify(follower.entries), JSON.stringify(written))
  })
}

test("followers stalled amid 1 MiB entries cost bounded memory, hold nobody up, and catch up later", async (t) => {
  const COUNT = 96
  const server = await startServer(t, { config: limits({ cache_bytes: 4 * MIB, silence_ms: 600_000 }) })
  const [scope, entry] = [{ runId: "large" }, entryOfBytes(MIB)]
  const [shared, deaf] = [await connectSocket(t, server), await connectSocket(t, server)]
  const withoutCredit = shared.subscribe({ scope }, { stalled: true })
  const neighbour = await shared.replay({ scope })
  const unread = await deaf.replay({ scope })
  deaf.ws.pause()
  const unreadEvents = await openEvents(t, server, "large", { stalled: true })

  /** Waits until a follower has `count` entries, keeping only their numbers. */
  async function take(follower, count) {
    follower.seqs ??= []
    await until(() => {
      follower.seqs.push(...seqs(follower.entries.splice(0)))
      for (const texts of [follower.frames, follower.events]) texts?.splice(0)
      return follower.seqs.length >= count
    }, `${count} entries`, 60_000)
    assert.deepEqual(follower.seqs, range(count))
  }

  let warmMib
  for (const count of range(COUNT, 1)) {
    await server.append("large", entry)
    if (count % 8 === 0) await take(neighbour, count)
    if (count === 32) warmMib = residentMib(server)
  }
  const grownMib = residentMib(server) - warmMib
  assert.ok(grownMib < 40, `64 MiB of entries grew the server by ${grownMib} MiB`)
  assert.ok(withoutCredit.entries.length > 0 && withoutCredit.entries.length < 8)

  for (const [stalled, follower] of [[withoutCredit, withoutCredit], [deaf.ws, unread], [unreadEvents, unreadEvents]]) {
    stalled.resume()
    await take(follower, COUNT)
  }
})

test("however many subscriptions stall, a connection is sent at most 8 MiB, and still answers calls", async (t) => {
  const server = await startServer(t)
  await server.append("large", `[${range(10).map(() => entryOfBytes(MIB))}]`)
  const socket = await connectSocket(t, server)
  const stalled = range(20).map(() => socket.subscribe({ scope: { runId: "large" } }, { stalled: true }))
  const sentBytes = () => stalled.flatMap((one) => one.frames).reduce((sum, frame) => sum + frame.text.length, 0)
  await until(() => sentBytes() > 4 * MIB)
  for (const n of range(20)) assert.equal((await socket.call("append", { runId: "small" }, log(n))).result.lastSeq, n)
  assert.ok(sentBytes() <= 8 * MIB, `${sentBytes()} bytes`)
  for (const { id } of stalled.slice(0, -1)) socket.send({ type: "unsubscribe", id })
  stalled.at(-1).resume()
  await until(() => stalled.at(-1).caughtUp)
  assert.deepEqual(seqs(stalled.at(-1).entries), range(10))
})

test("a follower that never reads is dropped, and a waiting connection gets its seat", { timeout: 60_000 }, async (t) => {
  const server = await startServer(t)
  for (const _ of range(3)) await server.append("large", `[${range(10).map(() => entryOfBytes(MIB))}]`)
  await server.kill()
  const config = limits({ connections: 1, heartbeat_ms: 100, silence_ms: 500 })
  const narrow = await startServer(t, { config, env: { WAKELINE_DATA: server.data } })
  const stalled = await openEvents(t, narrow, "large", { stalled: true })
  await narrow.ok("GET", "/v1/info")
  stalled.resume()
  await until(() => stalled.isClosed)
  assert.ok(stalled.entries.length < 30)
  assert.deepEqual(seqs(stalled.entries), range(stalled.entries.length))
})
