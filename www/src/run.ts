// Following one run in bounded memory: its live tail, and the older part that the reader may be looking at. No DOM is here.

import type { Client } from "wakeline/slim"
import { type Item, toItem } from "./items.js"
import { SPAN_CHARACTERS, SPAN_ITEMS, Span, characters } from "./span.js"

/** Paging reads in steps that double, since nothing tells how large the entries are before they come. */
const FIRST_STEP = 8
const LARGEST_STEP = 128
const PAGE_BYTES = 16 << 20

export class Run {
  status: string | undefined
  isCaughtUp = false
  isPaging = false
  error: unknown
  /** The first entry in sight of a reader who has left the tail. New entries never push it out. */
  readingSeq: number | undefined

  readonly id: string
  readonly #client: Client
  readonly #signal: AbortSignal
  readonly #changed: () => void
  readonly #tail = new Span()
  #held: Span | undefined
  #generation: () => number | undefined = () => undefined

  constructor(client: Client, id: string, signal: AbortSignal, changed: () => void) {
    this.id = id
    this.#client = client
    this.#signal = signal
    this.#changed = changed
    this.#follow().catch(this.#fail)
  }

  get shown(): Span {
    return this.#held ?? this.#tail
  }

  get isAtTail(): boolean {
    return this.readingSeq === undefined
  }

  get length(): number {
    return this.#tail.lastSeq + 1
  }

  /** How many entries come after those that are shown. */
  get later(): number {
    return Math.max(this.#tail.lastSeq - this.shown.lastSeq, 0)
  }

  showTail(): void {
    this.#held = undefined
    this.readingSeq = undefined
    this.#changed()
  }

  /** Shows more on one side. A page is well under a span, so what the reader was looking at stays. */
  async page(end: "earlier" | "later"): Promise<void> {
    if (this.isPaging) return
    const held = (this.#held ??= this.#tail.copy())
    this.readingSeq ??= held.firstSeq
    this.isPaging = true
    this.#changed()
    try {
      held.add(await this.#readBeside(held, end), end)
      if (this.#held === held && end === "later" && this.later === 0) this.#held = undefined
    } catch (error) {
      this.#fail(error)
    }
    this.isPaging = false
    this.#changed()
  }

  async #follow(): Promise<void> {
    const subscription = this.#client.subscribe({ scope: { runId: this.id }, raw: true, signal: this.#signal })
    this.#generation = () => subscription.progress().delivered[0]?.generation
    const caughtUp = (): void => {
      this.isCaughtUp = true
      this.#changed()
    }
    subscription.caughtUp.then(caughtUp, () => {})
    for await (const batch of subscription.batches()) {
      const items = batch.map(toItem)
      const before = this.isAtTail ? undefined : (this.#held ?? this.#tail.copy())
      this.#tail.add(items, "later")
      if (this.#tail.firstSeq > (this.readingSeq ?? Infinity)) this.#held = before
      this.status = items.findLast((item) => item.kind === "status")?.status ?? this.status
      this.#changed()
    }
  }

  async #readBeside(span: Span, end: "earlier" | "later"): Promise<Item[]> {
    const { limits } = await this.#client.info({ signal: this.#signal })
    let items: Item[] = []
    let bytes = 0
    const isFull = (): boolean => items.length >= SPAN_ITEMS / 3 || characters(items) >= SPAN_CHARACTERS / 4 || bytes >= PAGE_BYTES
    for (let wanted = FIRST_STEP; !isFull(); wanted *= 2) {
      const step = Math.min(wanted, LARGEST_STEP, limits.pageEntries)
      const edge = end === "later" ? span.lastSeq + items.length : span.firstSeq - 1 - items.length
      const [afterSeq, lastSeq] =
        end === "later" ? [edge, Math.min(edge + step, this.#tail.lastSeq)] : [Math.max(edge - step, -1), edge]
      const read = await this.#read(afterSeq, lastSeq)
      if (read.items.length === 0) break
      items = end === "later" ? items.concat(read.items) : read.items.concat(items)
      bytes += read.bytes
    }
    return items
  }

  async #read(afterSeq: number, lastSeq: number): Promise<{ items: Item[]; bytes: number }> {
    const read = { items: [] as Item[], bytes: 0 }
    for (let at = afterSeq; at < lastSeq; at = afterSeq + read.items.length) {
      const options = { afterSeq: at, limit: lastSeq - at, generation: this.#generation(), raw: true, signal: this.#signal }
      const { entries } = await this.#client.readRun(this.id, options)
      if (entries.length === 0) break
      read.items.push(...entries.map(toItem))
      for (const { raw } of entries) read.bytes += raw?.length ?? 0
    }
    return read
  }

  readonly #fail = (error: unknown): void => {
    if (this.#signal.aborted) return
    this.error = error
    this.#changed()
  }
}
