// A transport with no server behind it: the test says what each subscription, read and call gets.

const LIMITS = {
  entryBytes: 1 << 20,
  payloadDepth: 256,
  appendEntries: 10_000,
  appendBytes: 16 << 20,
  requestBytes: 8 << 20,
  snapshotBytes: 64 << 20,
  pageEntries: 1024,
  pageBytes: 2 << 20,
  waitMs: 30_000,
  creditFrames: 256,
  calls: 1024,
  silenceMs: 35_000,
}

/** Stands in for a server where only the transport matters. */
export const NOWHERE = { url: "http://127.0.0.1:7420", capability: "unchecked" }

export function info(limits) {
  const nowMs = Date.now()
  return { workspace: "default", capabilityId: "c", access: "write", expiresAtMs: nowMs + 1e7, nowMs, limits: { ...LIMITS, ...limits } }
}

export const entry = (seq, fields) => ({ runId: "r", seq, eventType: "n", payload: seq, emittedAtMs: 1, ...fields })
export const cursor = (afterSeq, fields) => ({ runId: "r", afterSeq, generation: 0, atMs: 1, ...fields })
const entries = (list) => list.map((item) => (typeof item === "number" ? entry(item) : item))

export function frame(fromSeq, toSeq, list, fields) {
  return { type: "frame", fromSeq, toSeq, cursor: cursor(toSeq), entries: entries(list), ...fields }
}

export const page = (afterSeq, list, fields) => ({ entries: entries(list), cursors: [cursor(afterSeq)], done: false, ...fields })

/**
 * `answer` is given each subscribe, call or request but the greeting. For a socket it returns the messages to send, which get
 * the request's id; for polling, a `Response`, a body, or nothing to leave the request open.
 */
export function mockTransport(kind, answer, limits) {
  async function fetch(url, init) {
    const body = url.endsWith("/v1/info") ? info(limits) : answer({ url, ...JSON.parse(init.body ?? "{}") })
    if (body) return body instanceof Response ? body : Response.json(body)
    return new Promise((_, reject) => init.signal.addEventListener("abort", reject))
  }
  function openSocket(_url, events) {
    const say = (message) => setImmediate(events.message, typeof message === "string" ? message : JSON.stringify(message))
    const send = (text) => {
      const message = JSON.parse(text.replace(/}}[[{].*/s, "}}"))
      if (message.type === "hello") say({ type: "ready", ...info(limits) })
      if (message.type !== "subscribe" && message.type !== "call") return
      for (const reply of answer(message) ?? []) say(typeof reply === "string" ? reply : { ...reply, id: message.id })
    }
    setImmediate(events.open)
    return { send, close() {} }
  }
  return kind === "websocket" ? { fetch, openSocket } : { fetch }
}
