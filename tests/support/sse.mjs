// Server-Sent Events, read as an EventSource would, with nothing hidden.

import { once } from "node:events"
import { get } from "node:http"
import { runPath } from "./server.mjs"

/**
 * Resolves once the headers are in. `entries` gathers the unnamed events' data, and `error` is the refusal, whether it came as a
 * status or as an event. A `stalled` stream is not read until `resume()`.
 */
export async function openEvents(t, server, runId, { query, headers, capability = server.capability, stalled } = {}) {
  const authorization = capability === null ? {} : { authorization: `Bearer ${capability}` }
  const request = get(server.url + runPath(runId, "events", query), { agent: false, headers: { ...authorization, ...headers } })
  t.after(() => request.destroy())
  const [response] = await once(request, "response")
  request.on("error", () => {})
  const { statusCode: status, headers: answered } = response
  const stream = { status, headers: answered, events: [], entries: [], comments: 0, isClosed: false, close: () => request.destroy() }
  response.on("error", () => {}).on("close", () => (stream.isClosed = true))
  response.setEncoding("utf8")
  if (status === 204) return Object.assign(stream, { isClosed: true })
  if (status !== 200) return Object.assign(stream, JSON.parse((await response.toArray()).join("")), { isClosed: true })

  let rest = ""
  stream.resume = () =>
    response.on("data", (text) => {
      rest += text
      if (!text.includes("\n")) return
      const blocks = rest.split("\n\n")
      rest = blocks.pop()
      for (const block of blocks) dispatch(stream, block)
    })
  if (!stalled) stream.resume()
  return stream
}

function dispatch(stream, block) {
  const event = {}
  for (const line of block.split(/\r\n?|\n/)) {
    const [, name, value] = /^([^:]*):? ?(.*)$/s.exec(line)
    if (name === "") stream.comments++
    else event[name] = name === "data" && "data" in event ? `${event.data}\n${value}` : value
  }
  if (event.retry) stream.retryMs = Number(event.retry)
  if (event.id) stream.lastEventId = event.id
  if (event.data === undefined) return
  stream.events.push(event)
  if (event.event === "refused") stream.error = JSON.parse(event.data).error
  else if (event.event === undefined) stream.entries.push(JSON.parse(event.data))
}
