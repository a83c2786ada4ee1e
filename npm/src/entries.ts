// Entries, and what is read out of a parsed message on behalf of the wasm and the consumer.

import type * as wire from "./generated/wire.js"

/** An entry of a run. */
export interface Entry<Payload = unknown> extends Omit<wire.Entry, "payload"> {
  payload: Payload
  /** With the `raw` option: the entry's JSON text, with numbers that JavaScript would round. */
  raw?: string
}

export interface Page<Payload = unknown> extends wire.PageHead {
  entries: Entry<Payload>[]
}

/** A frame or a page, as far as it can be trusted before it has been checked. */
interface Message {
  type?: string
  entries?: (Partial<Entry> | null)[]
  cursor?: wire.Cursor
  cursors?: wire.Cursor[]
}

const NO_RUN = 2 ** 31

/** For each entry, the index of its run's cursor, its `seq` and its time. One copy takes them all into the wasm. */
export function columns({ type, entries, cursor, cursors }: Message): Float64Array | undefined {
  if (!Array.isArray(entries)) return undefined
  const runs = new Map((type === "frame" ? [cursor] : cursors)?.map((known, index) => [known?.runId, index]))
  const numbers = new Float64Array(3 * entries.length)
  let at = 0
  for (const entry of entries) {
    if (!entry || !Number.isInteger(entry.seq) || !Number.isInteger(entry.emittedAtMs)) return undefined
    numbers[at++] = runs.get(entry.runId) ?? NO_RUN
    numbers[at++] = entry.seq as number
    numbers[at++] = entry.emittedAtMs as number
  }
  return numbers
}

/** Gives each entry its text. The server puts each on a line of its own, after the message's first. */
export function addRaw(entries: Entry[], text: string): void {
  const lines = text.split("\n")
  entries.forEach((entry, index) => (entry.raw = lines[index + 1]?.replace(/,$/, "")))
}
