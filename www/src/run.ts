// Following one history of a run in bounded memory: its live tail, and the older part that the reader may be looking at.
// When that history no longer stands, this ends and says why. No DOM is here.

import { type Client, type Cursor, WakelineError } from "wakeline/slim"
import { type Item, SUMMARY_TYPES, toItem } from "./items.js"
import { type Source, readBeside } from "./paging.js"
import { type End, SPAN_CHARACTERS, SPAN_ITEMS, Span } from "./span.js"
import type { Standing } from "./standing.js"

/** Enough for a first screen. The rest of a span follows it. */
const OPENING_ENTRIES = 256
/** Well under a span, so what the reader was looking at stays. */
const PAGE = { items: SPAN_ITEMS / 3, characters: SPAN_CHARACTERS / 4 }
const CLOSED_CHECK_MS = 3000

/** Why a history ended. A rewind kept this many entries. */
export type Change = { kind: "rewound"; kept: number } | { kind: "restored" | "deleted" | "compacted" }

export interface RunListener {
  changed(): void
  ended(change: Change): void
}

export class Run {
  readonly standing: Standing = { closed: false }
  /** The last entry that is known to have been compacted away. */
  floorSeq = -1
  isLoaded = false
  isPaging = false
  /** It had been deleted by the time it was opened, and nothing has been written under its id since. */
  isDeleted = false
  error: unknown
  /** The first entry in sight of a reader who has left the tail. New entries never push it out. */
  readingSeq: number | undefined

  readonly #source: Source
  readonly #listener: RunListener
  readonly #closing = new AbortController()
  readonly #tail = new Span()
  #held: Span | undefined

  constructor(client: Client, runId: string, listener: RunListener) {
    this.#source = { client, runId, generation: undefined, pageEntries: 1, signal: this.#closing.signal }
    this.#listener = listener
    this.#follow().catch(this.#fail)
  }

  get shown(): Span {
    return this.#held ?? this.#tail
  }

  get isAtTail(): boolean {
    return this.readingSeq === undefined
  }

  get length(): number {
    return Math.max(this.#tail.lastSeq, this.floorSeq) + 1
  }

  /** How many entries can still be read before those that are shown. */
  get earlier(): number {
    return Math.max(this.shown.firstSeq - this.floorSeq - 1, 0)
  }

  /** How many entries were compacted away just before those that are shown. */
  get compacted(): number {
    if (this.earlier > 0) return 0
    return this.shown.items.length > 0 ? this.shown.firstSeq : this.floorSeq + 1
  }

  /** How many entries come after those that are shown. */
  get later(): number {
    return Math.max(this.#tail.lastSeq - this.shown.lastSeq, 0)
  }

  close(): void {
    this.#closing.abort()
  }

  showTail(): void {
    this.#held = undefined
    this.readingSeq = undefined
    this.#listener.changed()
  }

  /** Shows more on one side. */
  async page(end: End): Promise<void> {
    if (this.isPaging) return
    const held = (this.#held ??= this.#tail.copy())
    this.readingSeq ??= held.firstSeq
    this.isPaging = true
    this.#listener.changed()
    try {
      const { items, floorSeq } = await readBeside(this.#source, end === "later" ? held.lastSeq : held.firstSeq, end, PAGE)
      this.floorSeq = floorSeq ?? this.floorSeq
      held.add(items, end)
      if (this.#held === held && end === "later" && this.later === 0) this.#held = undefined
    } catch (error) {
      this.#fail(error)
    }
    this.isPaging = false
    this.#listener.changed()
  }

  async #follow(): Promise<void> {
    const source = this.#source
    const { client, runId, signal } = source
    source.pageEntries = (await client.info({ signal })).limits.pageEntries
    const last = Math.min(OPENING_ENTRIES, source.pageEntries)
    const subscription = client.subscribe({ scope: { runId }, last, raw: true, signal })
    const cursor = (): Cursor | undefined => subscription.progress().delivered[0]
    const caughtUp = (): Promise<void> => {
      source.generation = cursor()?.generation
      return this.#lookBack()
    }
    // The loop below hears of the subscription's own failure.
    subscription.caughtUp.then(caughtUp, () => {}).catch(this.#fail)
    for await (const batch of subscription.batches()) {
      source.generation ??= cursor()?.generation
      this.#receive(batch.map(toItem))
    }
    if (signal.aborted) return
    this.standing.closed = true
    this.#listener.changed()
    await this.#watchClosed(cursor())
  }

  #receive(items: Item[]): void {
    const before = this.isAtTail ? undefined : (this.#held ?? this.#tail.copy())
    this.#tail.add(items, "later")
    if (this.#tail.firstSeq > (this.readingSeq ?? Infinity)) this.#held = before
    Object.assign(this.standing, ...items.map((item) => item.summary))
    this.isDeleted = false
    this.#listener.changed()
  }

  /** Fills the tail with what came before the opening entries, and finds what they leave unsaid of the run's standing. */
  async #lookBack(): Promise<void> {
    const { client, runId, generation, pageEntries, signal } = this.#source
    const tail = this.#tail
    const beforeSeq = tail.firstSeq
    if (beforeSeq > 0 || tail.items.length === 0) {
      const limit = Math.min(OPENING_ENTRIES, pageEntries)
      const [{ items, floorSeq = -1 }, summaries] = await Promise.all([
        readBeside(this.#source, beforeSeq, "earlier", tail.room),
        client.readRun(runId, { beforeSeq, types: SUMMARY_TYPES, limit, generation, signal }),
      ])
      this.floorSeq = floorSeq
      this.isDeleted = tail.items.length === 0 && !summaries.exists && Boolean(generation)
      if (tail.firstSeq === beforeSeq) tail.backfill(items)
      Object.assign(this.standing, ...summaries.entries.map((entry) => toItem(entry).summary), { ...this.standing })
    }
    this.isLoaded = true
    this.#listener.changed()
  }

  /** A subscription ends with its run, but a closed run can still be rewound, restored or deleted. Then a read is refused. */
  async #watchClosed(cursor: Cursor | undefined): Promise<void> {
    const { client, runId, signal } = this.#source
    const { afterSeq, generation, atMs } = cursor ?? {}
    while (!signal.aborted) {
      await client.readRun(runId, { afterSeq, generation, atMs, signal }).catch((error: unknown) => {
        if (!WakelineError.is(error, "unavailable")) throw error
      })
      await new Promise((resolve) => setTimeout(resolve, CLOSED_CHECK_MS))
    }
  }

  readonly #fail = (error: unknown): void => {
    if (this.#closing.signal.aborted) return
    const change = toChange(error, this.#source.generation)
    if (change) {
      this.close()
      return this.#listener.ended(change)
    }
    this.error = error
    this.#listener.changed()
  }
}

function toChange(error: unknown, generation = 0): Change | undefined {
  if (WakelineError.is(error, "compacted")) return { kind: "compacted" }
  if (!WakelineError.is(error, "lineage_changed")) return undefined
  if (error.deleted) return { kind: "deleted" }
  // Only a rewind raises the generation.
  return error.rewind && error.rewind.generation > generation ? { kind: "rewound", kept: error.rewind.afterSeq + 1 } : { kind: "restored" }
}
