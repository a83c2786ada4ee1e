// Consecutive items of a run, within a bound: adding at one end drops from the other.

import type { Item } from "./items.js"

export const SPAN_ITEMS = 6000
export const SPAN_CHARACTERS = 1_500_000

export type End = "earlier" | "later"

export interface Room {
  items: number
  characters: number
}

function characters(items: readonly Item[]): number {
  return items.reduce((sum, item) => sum + item.text.length, 0)
}

export class Span {
  items: Item[] = []
  #characters = 0

  get firstSeq(): number {
    return this.items[0]?.seq ?? 0
  }

  get lastSeq(): number {
    return this.items.at(-1)?.seq ?? -1
  }

  get room(): Room {
    return { items: SPAN_ITEMS - this.items.length, characters: SPAN_CHARACTERS - this.#characters }
  }

  /** Adds earlier items, as far as there is room for them without dropping any. */
  backfill(items: readonly Item[]): void {
    const later = this.items
    this.items = []
    this.#characters = 0
    this.add(items.concat(later), "later")
  }

  add(items: readonly Item[], end: End): this {
    this.items = end === "later" ? this.items.concat(items) : items.concat(this.items)
    this.#characters += characters(items)
    let dropped = 0
    while (this.items.length - dropped > SPAN_ITEMS || this.#characters > SPAN_CHARACTERS) {
      this.#characters -= this.items.at(end === "later" ? dropped : -1 - dropped)?.text.length ?? 0
      dropped++
    }
    this.items.splice(end === "later" ? 0 : this.items.length - dropped, dropped)
    return this
  }

  copy(): Span {
    return new Span().add(this.items, "later")
  }
}
