// The rows of a timeline as elements. A row that has not changed keeps its element.

import { element, setChildren } from "./dom.js"
import { clock, count, tone } from "./format.js"
import { type Item, type Row, rowText, toRows } from "./items.js"

export class Rows {
  readonly element = element("div", { class: "rows" })
  /** By the `seq` of each row's first item. */
  #drawn = new Map<number, { pieces: number; element: HTMLElement }>()

  /** The `seq` of the row at this many pixels from the top. */
  seqAt(y: number): number {
    const rows = [...this.#drawn]
    let low = 0
    for (let high = rows.length; high - low > 1; ) {
      const middle = (low + high) >> 1
      if (rows[middle]![1].element.offsetTop <= y) low = middle
      else high = middle
    }
    return rows[low]?.[0] ?? 0
  }

  /** Forgets every row, since another history uses the same numbers. */
  clear(): void {
    this.#drawn.clear()
    this.element.replaceChildren()
  }

  /** Returns how far the rows that stayed have moved down, in pixels. */
  show(items: readonly Item[]): number {
    const before = this.#drawn
    let anchor: HTMLElement | undefined
    this.#drawn = new Map()
    for (const row of toRows(items)) {
      const old = before.get(row[0].seq)
      const drawn = old?.pieces === row.length ? old : { pieces: row.length, element: draw(row) }
      if (drawn === old) anchor ??= old.element
      this.#drawn.set(row[0].seq, drawn)
    }
    const top = anchor?.offsetTop ?? 0
    setChildren(this.element, Array.from(this.#drawn.values(), (drawn) => drawn.element))
    return (anchor?.offsetTop ?? 0) - top
  }
}

function draw(row: Row): HTMLElement {
  const [{ kind, type, atMs, badge }] = row
  const { text, omitted } = rowText(row)
  // The time is drawn by the style sheet, so that copied output is only the output.
  const drawn = element("div", { class: `row ${kind}`, "data-time": clock(atMs) })
  if (badge !== undefined) drawn.append(element("span", { class: "badge", "data-tone": tone(badge) }, badge), " ")
  else if (kind !== "output") drawn.append(element("span", { class: "type" }, type), " ")
  drawn.append(text)
  if (omitted > 0) drawn.append(element("span", { class: "omitted" }, ` … ${count(omitted, "more character", "more characters")}`))
  return drawn
}
