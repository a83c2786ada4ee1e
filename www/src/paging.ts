// Reading a bounded number of a run's items on one side of a place.

import type { Client } from "wakeline/slim"
import { type Item, toItem } from "./items.js"
import type { End, Room } from "./span.js"

/** Entries are clipped as they arrive, so without this a few rows could cost a huge download. */
const MOST_BYTES = 16 << 20

export interface Source {
  client: Client
  runId: string
  generation: number | undefined
  pageEntries: number
  signal: AbortSignal
}

/** The items next to `seq` that fit in `room`, in their own order. A read backwards also learns the compaction floor. */
export async function readBeside(source: Source, seq: number, end: End, room: Room): Promise<{ items: Item[]; floorSeq?: number }> {
  const { client, runId, generation, pageEntries, signal } = source
  const nearestFirst: Item[] = []
  let { characters } = room
  let bytes = 0
  let floorSeq: number | undefined
  for (let hasMore = true; hasMore; ) {
    const edge = nearestFirst.at(-1)?.seq ?? seq
    const limit = Math.max(Math.min(room.items - nearestFirst.length, pageEntries), 1)
    const place = end === "later" ? { afterSeq: edge } : { beforeSeq: edge }
    const page = await client.readRun(runId, { ...place, limit, generation, raw: true, signal })
    floorSeq = page.floorSeq
    for (const entry of end === "later" ? page.entries : page.entries.toReversed()) {
      const item = toItem(entry)
      characters -= item.text.length
      bytes += entry.raw?.length ?? 0
      if (characters >= 0 && nearestFirst.length < room.items) nearestFirst.push(item)
    }
    const isFull = characters < 0 || nearestFirst.length >= room.items || bytes >= MOST_BYTES
    hasMore = !isFull && (end === "later" ? !page.done : page.beforeSeq !== undefined)
  }
  return { items: end === "later" ? nearestFirst : nearestFirst.toReversed(), floorSeq }
}
