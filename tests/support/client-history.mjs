// Runs with a past, handlers that keep a record, and a transport that loses one chosen answer.

import { newRun, numbered, open, transportOf } from "./client.mjs"

export const VIEW = { projection: "view", projectionVersion: 1 }
export const seqs = (entries) => entries.map((entry) => entry.seq)

/** A client, and a new run of so many numbered entries. */
export async function withRun(t, server, kind, count, options) {
  const [client, runId] = [await open(t, server, kind, options), newRun()]
  if (count > 0) await server.append(runId, numbered(count))
  return { client, runId, scope: { runId } }
}

/** Compacts a run through `throughSeq`, under a snapshot at `seq`. */
export async function compact(client, runId, throughSeq, seq = throughSeq) {
  await client.putSnapshot({ runId, ...VIEW, seq, state: { through: seq } })
  return client.compact(runId, { throughSeq })
}

/** An `onResync` that goes on from the snapshot that `compact` left. */
export const fromSnapshot = (client) => async ({ runId, checkpointSeq }) =>
  (await client.snapshot({ runId, ...VIEW, atLeastSeq: checkpointSeq })).cursor

/** Wraps a handler, and lists the first argument of each call in `calls`. */
export function noting(handle = () => {}) {
  const handler = (...args) => (handler.calls.push(args[0]), handle(...args))
  return Object.assign(handler, { calls: [] })
}

const ROUTES = {
  lease: /^PUT .*\/lease$/,
  releaseLease: /^DELETE .*\/lease$/,
  close: /^POST .*\/close$/,
  rewind: /^POST .*\/rewind$/,
  deleteRun: /^DELETE \/v1\/runs\/[^/]+$/,
}

/** The first call named `name` takes effect, then `meanwhile` runs, and then the connection breaks in place of the answer. */
export function losing(kind, name, meanwhile = async () => {}) {
  const inner = transportOf(kind)
  const transport = {
    hasLost: false,
    async fetch(url, init) {
      const response = await inner.fetch(url, init)
      if (transport.hasLost || !ROUTES[name].test(`${init.method} ${new URL(url).pathname}`)) return response
      transport.hasLost = true
      await Promise.all([response.text(), meanwhile()])
      throw new Error("lost")
    },
  }
  function openSocket(url, events) {
    let doomed
    const message = (text) => {
      const { type, id } = JSON.parse(text)
      if (transport.hasLost || type !== "reply" || id !== doomed) return events.message(text)
      transport.hasLost = true
      void meanwhile().then(() => events.close())
    }
    const socket = inner.openSocket(url, { ...events, message })
    const send = (text) => {
      if (text.includes(`"name":"${name}"`)) doomed ??= Number(/"id":(\d+)/.exec(text)[1])
      socket.send(text)
    }
    return { send, close: () => socket.close() }
  }
  return Object.assign(transport, inner.openSocket && { openSocket })
}
