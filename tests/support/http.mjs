// Small pieces for tests that speak HTTP to the server themselves.

import assert from "node:assert/strict"
import { once } from "node:events"
import { connect } from "node:net"

export const KIB = 1 << 10
export const MIB = 1 << 20

const STATUSES = {
  invalid_request: 400,
  protocol_violation: 400,
  unauthorized: 401,
  not_found: 404,
  idempotency_conflict: 409,
  sequence_conflict: 409,
  fence_lost: 409,
  closed: 409,
  lineage_changed: 409,
  compacted: 410,
  frame_too_large: 413,
  backpressure: 429,
  unavailable: 503,
}

/** Checks a failure's status, shape and code, and its path if one is given. Returns the error. */
export function assertRefused({ status, json, text }, code, path) {
  assert.deepEqual([status, json?.error?.code], [STATUSES[code], code], `wanted ${code}, got ${status} ${text.slice(0, 300)}`)
  assert.deepEqual(Object.keys(json), ["error"])
  assert.match(json.error.message, /\w/)
  if (path !== undefined) assert.equal(json.error.path, path)
  return json.error
}

export const range = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index)
export const seqs = (entries) => entries.map((entry) => entry.seq)
export const log = (payload) => ({ eventType: "log", payload })
export const logs = (count) => range(count).map((index) => log(index))

/** The text of an entry of exactly this many bytes. */
export const entryOfBytes = (bytes) => JSON.stringify(log("x".repeat(bytes - JSON.stringify(log("")).length)))

/** The configuration that sets these limits. */
export const limits = (values) => ["[limits]", ...Object.entries(values).map((pair) => pair.join(" = "))].join("\n")

/** One page of any scope. */
export function readPage(server, scope, fields, options) {
  return server.ok("POST", "/v1/sync/read", { body: { protocolVersion: 1, scope, cursors: [], ...fields }, ...options })
}

/** Every page of a scope, up to the first that is done. */
export async function readPages(server, scope, fields) {
  const pages = [await readPage(server, scope, fields)]
  while (!pages.at(-1).done) {
    const page = await readPage(server, scope, { ...fields, cursors: pages.at(-1).cursors })
    if (!page.done) assert.notDeepEqual(page.cursors, pages.at(-1).cursors, "an unfinished page moves a cursor")
    pages.push(page)
  }
  return pages
}

/** A TCP connection to the server, for requests that no HTTP client would send. */
export async function openTcp(t, server) {
  const socket = connect(server.port, "127.0.0.1")
  t.after(() => socket.destroy())
  const tcp = {
    socket,
    received: "",
    isClosed: false,
    /** Sends the head of a POST with the server's capability. */
    post(path, ...headers) {
      const lines = [`POST ${path} HTTP/1.1`, "Host: localhost", `Authorization: Bearer ${server.capability}`, ...headers]
      socket.write(`${lines.join("\r\n")}\r\n\r\n`)
    },
    /** The last response, once it is whole, in the shape of `server.request`. */
    response() {
      const [, status, head, text] = /HTTP\/1\.1 ([2-5]\d\d)(.*?)\r\n\r\n(\{.*\})$/s.exec(tcp.received) ?? []
      return status && { status: Number(status), head, text, json: JSON.parse(text) }
    },
  }
  socket.setEncoding("utf8").on("data", (text) => (tcp.received += text))
  socket.on("error", () => {}).on("close", () => (tcp.isClosed = true))
  await once(socket, "connect")
  return tcp
}
