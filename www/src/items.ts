// The little that the page keeps of each entry, and how those items join into the rows of a timeline.

import type { Entry } from "wakeline/slim"
import { lastRedraws, screenText } from "./terminal.js"

/** The most characters that are kept of an entry, or shown in a row. */
const CLIP = 4096
const STATUS_CLIP = 64
const OUTPUT_TYPES = new Set(["exec.stdout", "exec.stderr"])
/** The entries whose `status` and `health` speak for the whole run. */
export const SUMMARY_TYPES = ["control.*", "wakeline.run.*"]

export interface Item {
  seq: number
  atMs: number
  type: string
  kind: "output" | "status" | "health" | "text" | "json"
  text: string
  /** How many characters were cut from the end of `text`. */
  omitted: number
  /** The same stream's next item goes on with this line. */
  isPartial?: boolean
  /** The word that stands out in a row of status or health. */
  badge?: string
  summary?: { status?: string; health?: string }
}

/** One item, or the pieces of one line of output. */
export type Row = [Item, ...Item[]]

export function toItem(entry: Entry): Item {
  const { eventType, payload } = entry
  const item = present(entry)
  if (!isObject(payload) || !SUMMARY_TYPES.some((pattern) => eventType.startsWith(pattern.slice(0, -1)))) return item
  item.summary = {}
  for (const name of ["status", "health"] as const) {
    if (typeof payload[name] === "string") item.summary[name] = clip(payload[name], STATUS_CLIP).text
  }
  return item
}

function present(entry: Entry): Item {
  const { seq, emittedAtMs: atMs, eventType: type, payload, meta } = entry
  if (typeof payload === "string") {
    if (!OUTPUT_TYPES.has(type)) return { seq, atMs, type, kind: "text", ...clip(payload) }
    const isPartial = isObject(meta) && meta.partial === true
    return { seq, atMs, type, kind: "output", isPartial, ...clip(lastRedraws(payload, CLIP)) }
  }
  const exact = exactPayload(entry)
  if (type === "control.status" && isObject(exact) && typeof exact.status === "string") {
    const { status, ...rest } = exact
    const plain = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value))
    const details = Object.entries(rest).map(([name, value]) => `${name}: ${plain(value)}`)
    return { seq, atMs, type, kind: "status", badge: clip(status, STATUS_CLIP).text, ...clip(details.join(" · ")) }
  }
  const { status, health, exitCode } = isObject(payload) ? payload : {}
  if (type === "wakeline.run.closed") return { seq, atMs, type, kind: "status", badge: String(status), ...clip("The run was closed.") }
  if (type === "wakeline.run.health") {
    const [badge, text] = health === "stalled" ? ["stalled", "The producer stopped answering."] : ["resumed", "A producer is at work again."]
    return { seq, atMs, type, kind: "health", badge, ...clip(text) }
  }
  if (type === "exec.exit" && typeof exitCode === "number") return { seq, atMs, type, kind: "json", ...clip(`exit code ${exitCode}`) }
  return { seq, atMs, type, kind: "json", ...clip(payload === null ? "" : JSON.stringify(exact)) }
}

export function toRows(items: readonly Item[]): Row[] {
  const rows: Row[] = []
  const unfinished = new Map<string, Row>()
  for (const item of items) {
    // A command's last line may lack its line feed, and the next command in the run does not go on with it.
    if (item.kind === "status") unfinished.clear()
    let row = item.kind === "output" ? unfinished.get(item.type) : undefined
    if (row) row.push(item)
    else rows.push((row = [item]))
    if (item.isPartial) unfinished.set(item.type, row)
    else unfinished.delete(item.type)
  }
  return rows
}

export function rowText(row: Row): { text: string; omitted: number } {
  if (row[0].kind !== "output") return row[0]
  let written = ""
  let omitted = 0
  for (const piece of row) {
    if (omitted > 0 && !piece.text.startsWith("\r")) omitted += piece.text.length + piece.omitted
    else [written, omitted] = [written + piece.text, piece.omitted]
  }
  const line = screenText(written)
  return { text: line.slice(0, CLIP), omitted: omitted + Math.max(line.length - CLIP, 0) }
}

function clip(text: string, length = CLIP): { text: string; omitted: number } {
  if (text.length <= length) return { text, omitted: 0 }
  const end = (text.codePointAt(length - 1) ?? 0) > 0xffff ? length - 1 : length
  // A slice would keep the whole of the long string alive, and a clone does not.
  return { text: structuredClone(text.slice(0, end)), omitted: text.length - end }
}

/** The payload, such that `JSON.stringify` writes its numbers as they were sent. Older browsers round them. */
function exactPayload({ payload, raw }: Entry): unknown {
  const { rawJSON } = JSON as { rawJSON?: (text: string) => unknown }
  if (!rawJSON || !raw || raw.length > 16 * CLIP || !/[\d.]{16}|\de/i.test(raw)) return payload
  const keep = (_: string, value: unknown, context?: { source?: string }): unknown =>
    typeof value === "number" && context?.source ? rawJSON(context.source) : value
  return (JSON.parse(raw, keep) as Entry).payload
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null
}
