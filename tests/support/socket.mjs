// The WebSocket's messages, spoken directly and not through the client.

import { once } from "node:events"
import { WebSocket } from "ws"
import { until } from "./server.mjs"

/** An open connection that has said nothing yet. */
export async function openSocket(t, server, options) {
  const socket = new Socket(new WebSocket(`${server.url.replace("http", "ws")}/v1/sync`, options))
  t.after(() => socket.close())
  await once(socket.ws, "open")
  return socket
}

/** A connection whose `hello` was answered: it has either `ready` or `error`. */
export async function connectSocket(t, server, capability = server.capability, options = undefined) {
  const socket = await openSocket(t, server, options)
  await socket.hello(capability)
  return socket
}

class Socket {
  ready
  /** What the server refused the connection with. */
  error
  isClosed = false
  closeCode
  heartbeats = 0
  /** Replies that no `call` was waiting for. */
  strays = []
  #subscriptions = new Map()
  #answers = new Map()
  #lastId = 0

  constructor(ws) {
    this.ws = ws
    ws.on("error", () => {})
    ws.on("message", (data) => this.#receive(String(data)))
    ws.on("close", (code) => {
      this.closeCode = code
      this.isClosed = true
      for (const answer of this.#answers.values()) answer({ error: this.error ?? { code: "transport_failed" } })
    })
  }

  send(message, body) {
    const tail = body === undefined ? "" : `\n${typeof body === "string" ? body : JSON.stringify(body)}`
    this.ws.send(JSON.stringify(message) + tail)
  }

  hello(capability, protocolVersion = 1) {
    this.send({ type: "hello", protocolVersion, capability })
    return this.#answer("hello")
  }

  /** Resolves with the reply and its `text`, or with the connection's `error` if that ends first. */
  call(name, params, body, fields) {
    const id = ++this.#lastId
    this.send({ type: "call", id, name, params, ...fields }, body)
    return this.#answer(id)
  }

  /** Gathers a subscription's messages. One that is `stalled` returns no credit until `resume()`. */
  subscribe(fields, { stalled = false } = {}) {
    const id = ++this.#lastId
    const credit = (frames) => this.send({ type: "credit", id, frames })
    const subscription = { id, frames: [], entries: [], caughtUp: 0, refused: [], error: undefined, isEnded: false, stalled, credit }
    subscription.resume = () => {
      subscription.stalled = false
      credit(subscription.frames.length)
    }
    this.#subscriptions.set(id, subscription)
    this.send({ type: "subscribe", id, ...fields })
    return subscription
  }

  /** Resolves with the subscription once it has caught up or ended. */
  async replay(fields) {
    const subscription = this.subscribe(fields)
    await until(() => subscription.caughtUp || subscription.isEnded || this.isClosed, "the end of a replay")
    return subscription
  }

  /** Resolves with the server's refusal, if any, once it has closed the connection. */
  async ending() {
    await until(() => this.isClosed, "the server to close the socket")
    return this.error
  }

  close() {
    this.ws.terminate()
  }

  #answer(key) {
    if (this.isClosed) return Promise.resolve({ error: this.error ?? { code: "transport_failed" } })
    return new Promise((resolve) => this.#answers.set(key, resolve))
  }

  #receive(text) {
    const message = { ...JSON.parse(text), text }
    const subscription = this.#subscriptions.get(message.id)
    switch (message.type) {
      case "ready":
        this.ready = message
        return this.#answers.get("hello")?.(message)
      case "refused":
        this.error = message.error
        return this.#answers.get("hello")?.(message)
      case "reply":
        this.#answers.get(message.id)?.(message)
        return this.#answers.delete(message.id) || this.strays.push(message)
      case "frame":
        subscription.frames.push(message)
        subscription.entries.push(...message.entries)
        return subscription.stalled || subscription.credit(1)
      case "caughtUp":
        return subscription && subscription.caughtUp++
      case "runRefused":
        return subscription.refused.push({ runId: message.runId, error: message.error })
      case "ended":
        subscription.isEnded = true
        return (subscription.error = message.error)
      case "heartbeat":
        return this.heartbeats++
    }
  }
}
