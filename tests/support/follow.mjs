// The three ways to follow a run, behind one shape: `{entries, error, isClosed}`.

import { runPath } from "./server.mjs"
import { connectSocket } from "./socket.mjs"
import { openEvents } from "./sse.mjs"

export const transports = {
  async WebSocket(t, server, runId, capability = server.capability) {
    const socket = await connectSocket(t, server, capability)
    const subscription = socket.subscribe({ scope: { runId } })
    return {
      entries: subscription.entries,
      get error() {
        return subscription.error ?? socket.error
      },
      get isClosed() {
        return socket.isClosed
      },
    }
  },

  SSE: (t, server, runId, capability) => openEvents(t, server, runId, { capability }),

  async "long polls"(t, server, runId, capability) {
    const follower = { entries: [], error: undefined, isClosed: false }
    const stop = new AbortController()
    t.after(() => stop.abort())
    const poll = async () => {
      for (let cursor = {}; !follower.error; ) {
        const path = runPath(runId, "entries", { ...cursor, waitMs: 30_000 })
        const { json } = await server.request("GET", path, { capability, signal: stop.signal })
        follower.error = json.error
        follower.entries.push(...(json.entries ?? []))
        const { runId: _, ...position } = json.cursors?.[0] ?? {}
        cursor = position
      }
    }
    poll().catch(() => {}).finally(() => (follower.isClosed = true))
    return follower
  },
}

/** One follower on each transport. */
export const followEveryWay = (...args) => Promise.all(Object.values(transports).map((follow) => follow(...args)))
