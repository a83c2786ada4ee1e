// What the client makes of a server that misbehaves: bad frames, bad pages, and which errors it retries.

import assert from "node:assert/strict"
import { describe, test } from "node:test"
import { WakelineError } from "wakeline"
import { NOWHERE, cursor, entry, frame, mockTransport, page } from "./support/client-mock.mjs"
import { follow, open, overBoth, payloads, places, range, refusal } from "./support/client.mjs"

const scope = { runId: "r" }
const huge = entry(2, { payload: "x".repeat(3 << 20) })
const stranger = { runId: "other" }

/** Follows a server that sends entries 0 and 1 properly, and then the rest. */
async function followAfterTwo(t, kind, rest, options) {
  const answers = kind === "websocket" ? [[frame(0, 1, [0, 1]), ...rest]] : [page(1, [0, 1]), ...rest]
  const client = await open(t, NOWHERE, kind, { transport: mockTransport(kind, () => answers.shift()) })
  return follow(client.subscribe({ scope, limit: 4, ...options }))
}

for (const [kind, what, bad, code] of [
  ["websocket", "an interval that starts beyond the cursor", frame(3, 3, [3]), "gap"],
  ["websocket", "a hole", frame(2, 4, [2, 4]), "gap"],
  ["websocket", "a foreign entry", frame(2, 3, [2, entry(3, stranger)]), "protocol_violation"],
  ["websocket", "a foreign cursor", frame(0, 0, [entry(0, stranger)], { cursor: cursor(0, stranger) }), "protocol_violation"],
  ["websocket", "entries out of order", frame(2, 4, [2, 4, 3]), "protocol_violation"],
  ["websocket", "a repeated seq", frame(2, 3, [2, 2, 3]), "protocol_violation"],
  ["websocket", "an entry beyond its interval", frame(2, 2, [2, 3]), "protocol_violation"],
  ["websocket", "a cursor that is not its interval's end", frame(2, 2, [2], { cursor: cursor(9) }), "protocol_violation"],
  ["websocket", "no generation", frame(2, 2, [2], { cursor: cursor(2, { generation: undefined }) }), "protocol_violation"],
  ["websocket", "another generation", frame(2, 2, [2], { cursor: cursor(2, { generation: 1 }) }), "protocol_violation"],
  ["websocket", "too many entries", frame(2, 6, range(5, 2)), "frame_too_large"],
  ["websocket", "too many bytes", frame(2, 2, [huge]), "frame_too_large"],
  ["websocket", "a null among its entries", frame(2, 3, [2, null]), "decode_failed"],
  ["websocket", "text that is not JSON", "<html>", "decode_failed"],
  ["polling", "an entry at the cursor", page(2, [1, 2]), "protocol_violation"],
  ["polling", "a start beyond the cursor", page(3, [3]), "gap"],
  ["polling", "a foreign entry", page(3, [2, entry(3, stranger)]), "protocol_violation"],
  ["polling", "a foreign cursor", page(2, [2], { cursors: [cursor(2), cursor(-1, stranger)] }), "protocol_violation"],
  ["polling", "entries out of order", page(4, [2, 4, 3]), "protocol_violation"],
  ["polling", "a repeated seq", page(3, [2, 2, 3]), "protocol_violation"],
  ["polling", "no generation", page(2, [2], { cursors: [cursor(2, { generation: undefined })] }), "protocol_violation"],
  ["polling", "a cursor that moves back", page(0, [], { done: true }), "protocol_violation"],
  ["polling", "neither an end nor progress", page(1, []), "protocol_violation"],
  ["polling", "too many entries", page(6, range(5, 2)), "frame_too_large"],
  ["polling", "too many bytes", page(2, [huge]), "frame_too_large"],
  ["polling", "a seq that is text", page(2, [entry("2")]), "decode_failed"],
  ["polling", "cursors that are no list", page(2, [2], { cursors: 7 }), "decode_failed"],
  ["polling", "text that is not JSON", new Response("<html>"), "decode_failed"],
]) {
  const unit = kind === "websocket" ? "frame" : "page"
  test(`a ${unit} with ${what} is ${code}, and none of it is delivered`, { timeout: 20_000 }, async (t) => {
    const seen = await followAfterTwo(t, kind, [bad])
    await seen.ended
    refusal(code)(seen.error)
    assert.deepEqual(payloads(seen.entries), [0, 1])
    assert.deepEqual(places(seen.subscription.progress().delivered), { r: 1 })
  })
}

test("a live frame's entries at or below the cursor are dropped", async (t) => {
  const seen = await followAfterTwo(t, "websocket", [frame(0, 0, [0]), frame(0, 1, [0, 1]), frame(1, 3, [1, 2, 3])])
  assert.deepEqual(payloads(await seen.reach(4)), range(4))
})

overBoth((kind) => {
  const isSocket = kind === "websocket"

  test("fields and messages that the client does not know are ignored", async (t) => {
    const rest = isSocket ? [{ type: "novelty" }, frame(2, 2, [2], { novelty: 1, cursor: cursor(2, { novelty: 1 }) })] : []
    const seen = await followAfterTwo(t, kind, isSocket ? rest : [page(2, [2], { novelty: 1, cursors: [cursor(2, { novelty: 1 })] })])
    assert.deepEqual(payloads(await seen.reach(3)), range(3))
  })

  /** A client whose first request fails with `error`, and the times of its requests. */
  async function failingOnce(t, status, error, success) {
    const times = []
    const transport = mockTransport(kind, ({ type }) => {
      if (times.push(Date.now()) > 1) return times.length === 2 ? success : undefined
      return isSocket ? [{ type: type === "call" ? "reply" : "ended", error }] : Response.json({ error }, { status })
    })
    return { client: await open(t, NOWHERE, kind, { transport }), times }
  }

  const appended = { status: "accepted", firstSeq: 0, lastSeq: 0, generation: 0 }
  const WORK = [
    ["an append", isSocket ? [{ type: "reply", result: appended }] : appended, (client) => client.append("r", { eventType: "n" })],
    ["a subscription", isSocket ? [frame(0, 0, [0])] : page(0, [0]), (client) => client.subscribe({ scope }).batches().next()],
  ]

  describe("errors", { concurrency: true }, () => {
    for (const [what, success, work] of WORK) {
      for (const [status, code] of [[429, "backpressure"], [503, "unavailable"], [503, "outcome_unknown"]]) {
        test(`${what} that meets ${code} is retried, no sooner than retryAfterMs`, async (t) => {
          const { client, times } = await failingOnce(t, status, { code, message: "later", retryAfterMs: 600 }, success)
          await work(client)
          assert.ok(times[1] - times[0] >= 600, String(times))
        })
      }

      test(`${what} that meets any other refusal is not retried, and the error keeps its fields`, async (t) => {
        for (const [status, codes] of Object.entries({
          400: ["invalid_request", "notification_invalid", "protocol_violation"],
          401: ["unauthorized"],
          404: ["not_found"],
          409: ["idempotency_conflict", "sequence_conflict", "version_conflict", "fence_lost", "closed", "lineage_changed"],
          410: ["compacted"],
          413: ["frame_too_large"],
          501: ["unsupported"],
        })) {
          for (const code of codes) {
            const error = { code, message: "no", path: "3.eventType", headSeq: 4 }
            const { client, times } = await failingOnce(t, Number(status), error, success)
            await assert.rejects(work(client), refusal(code, error))
            assert.equal(times.length, 1)
          }
        }
      })
    }
  })
})

describe("behind a proxy", { concurrency: true }, () => {
  for (const [status, retryAfter, leastMs] of [[502, "-1", 0], [503, "1", 1000], [429, "1", 1000]]) {
    test(`its own ${status} page with Retry-After ${retryAfter} is retried`, { timeout: 20_000 }, async (t) => {
      const answers = [new Response("<html>", { status, headers: { "retry-after": retryAfter } }), { runs: [] }]
      const client = await open(t, NOWHERE, "polling", { transport: mockTransport("polling", () => answers.shift()) })
      const start = Date.now()
      assert.deepEqual(await client.runs.list(), { runs: [] })
      assert.ok(Date.now() - start >= leastMs)
    })
  }
})

test("WakelineError.is goes by shape, not by prototype", () => {
  const error = new WakelineError({ code: "gap", message: "m" })
  const copy = { ...error, message: "m" }
  assert.ok(error instanceof Error)
  assert.deepEqual([WakelineError.is(copy), WakelineError.is(copy, "gap"), WakelineError.is(copy, "closed")], [true, true, false])
  for (const other of [null, undefined, "gap", Object.assign(new Error("m"), { code: "ENOENT" })]) assert.ok(!WakelineError.is(other))
})
