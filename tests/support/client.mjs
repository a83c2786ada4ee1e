// Clients over either transport, with a record of what they send, and ways to read what they deliver.

import assert from "node:assert/strict"
import { describe } from "node:test"
import { WakelineError, connect, createTransport } from "wakeline"
import { WebSocket } from "ws"
import { until } from "./server.mjs"

export const KINDS = ["websocket", "polling"]

/** Declares the same tests for each transport. */
export function overBoth(declare, options = {}) {
  for (const kind of KINDS) describe(`over ${kind}`, options, () => declare(kind))
}

export const transportOf = (kind) => createTransport({ WebSocket: kind === "websocket" ? WebSocket : null })

/** A client that is closed after the test `t`. */
export async function open(t, { url, capability }, kind, options) {
  const client = await connect({ url, capability, transport: transportOf(kind), ...options })
  t.after(() => client.close())
  return client
}

export const online = (client, kind) => until(() => client.status.current.transport === kind, `the client to use ${kind}`)

/** Wraps a transport to count its sockets and received characters, and to list its appends and requests. */
export function recording(inner) {
  const transport = {
    sockets: 0,
    received: 0,
    requests: [],
    /** The `params`, as text, and the `entries` of each. */
    appends: [],
    async fetch(url, init) {
      const { pathname, searchParams } = new URL(url)
      transport.requests.push({ url, ...init })
      if (init.method === "POST" && pathname.endsWith("/entries")) noteAppend(searchParams, init.body)
      const response = await inner.fetch(url, init)
      const text = await response.text()
      transport.received += text.length
      return new Response(text, response)
    },
  }
  const noteAppend = (params, body) =>
    transport.appends.push({ params: Object.fromEntries(new URLSearchParams(params)), entries: [JSON.parse(body)].flat() })
  const openSocket = (url, events) => {
    transport.sockets++
    const socket = inner.openSocket(url, { ...events, message: (text) => ((transport.received += text.length), events.message(text)) })
    const send = (text) => {
      const [, params, body] = /"name":"append","params":({.*?})}(.*)/s.exec(text) ?? []
      if (params) noteAppend(JSON.parse(params), body)
      socket.send(text)
    }
    return { send, close: () => socket.close() }
  }
  return Object.assign(transport, inner.openSocket && { openSocket })
}

let runs = 0
export const newRun = () => `run-${String(runs++).padStart(4, "0")}`

export const range = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index)
/** Entries whose payloads count up. */
export const numbered = (count, from) => range(count, from).map((payload) => ({ eventType: "n", payload }))
export const payloads = (entries) => entries.map((entry) => entry.payload)
export const places = (cursors) => Object.fromEntries(cursors.map((cursor) => [cursor.runId, cursor.afterSeq]))

/** The first entries of a subscription, which is then closed. */
export async function take(subscription, count) {
  const entries = []
  for await (const entry of subscription) if (entries.push(entry) === count) break
  return entries
}

/** Iterates in the background, into `entries` and, if it throws, `error`. `reach` waits for so many entries. */
export function follow(subscription) {
  const seen = { subscription, entries: [] }
  seen.ended = (async () => {
    for await (const entry of subscription) seen.entries.push(entry)
  })().catch((error) => void (seen.error = error))
  seen.reach = async (count) => {
    await until(() => seen.error || seen.entries.length >= count, `${count} entries`)
    assert.ifError(seen.error)
    return seen.entries
  }
  return seen
}

/** For `assert.rejects` and `assert.throws`. */
export const refusal = (code, fields = {}) => (error) => {
  assert.ok(WakelineError.is(error), error)
  assert.equal(error.code, code, error.message)
  for (const [name, value] of Object.entries(fields)) assert.deepEqual(error[name], value, error.message)
  return true
}

export function gate() {
  let release
  return Object.assign(new Promise((resolve) => (release = resolve)), { release })
}
