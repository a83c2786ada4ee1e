// The live list of runs, newest first.

import type { Client, Info, RunInfo, RunsSnapshot } from "wakeline/slim"
import { element, paced, setChildren, setText } from "./dom.js"
import { age, count } from "./format.js"
import { formatLink } from "./link.js"
import { describeStanding } from "./standing.js"

const LIMIT = 200
const AGE_TICK_MS = 15_000

export class RunList {
  readonly element: HTMLElement

  readonly #capability: string
  /** How far the server's clock is ahead of this one. */
  readonly #skewMs: number
  readonly #list = element("ul")
  readonly #note = element("p", { class: "note" }, "Loading…")
  readonly #redraw = paced(() => this.#draw())
  #lines = new Map<string, Line>()
  #snapshot: RunsSnapshot = { runs: [], loaded: false }
  #selected: string | undefined

  constructor(client: Client, info: Info, capability: string, signal: AbortSignal) {
    this.#capability = capability
    this.#skewMs = info.nowMs - Date.now()
    const heading = element("h2", {}, info.prefix ? `Runs under ${info.prefix}` : "Runs")
    this.element = element("nav", { "aria-label": "Runs" }, heading, this.#list, this.#note)
    client.runs.watch({ order: "newest", limit: LIMIT, signal }, (snapshot) => {
      this.#snapshot = snapshot
      this.#redraw()
    })
    const timer = setInterval(this.#redraw, AGE_TICK_MS)
    signal.addEventListener("abort", () => clearInterval(timer))
  }

  select(runId: string | undefined): void {
    this.#selected = runId
    this.#redraw()
  }

  #draw(): void {
    const before = this.#lines
    this.#lines = new Map()
    for (const run of this.#snapshot.runs) {
      const line = before.get(run.runId) ?? new Line(run.runId, this.#capability)
      line.show(run, Date.now() + this.#skewMs, run.runId === this.#selected)
      this.#lines.set(run.runId, line)
    }
    setChildren(this.#list, Array.from(this.#lines.values(), (line) => line.element))
    setText(this.#note, note(this.#snapshot))
  }
}

function note({ runs, loaded, error }: RunsSnapshot): string {
  if (error) return `The list has stopped: ${error.message}. Reload the page to try again.`
  if (!loaded) return "Loading…"
  if (runs.length === 0) return "No runs yet. They appear here as they start."
  return runs.length >= LIMIT ? `These are the newest ${LIMIT} runs.` : ""
}

class Line {
  readonly element: HTMLElement
  readonly #link: HTMLElement
  readonly #standing = element("span", { class: "standing" })
  readonly #facts = element("span", { class: "facts" })

  constructor(run: string, capability: string) {
    const name = element("span", { class: "name" }, run)
    this.#link = element("a", { href: formatLink({ run, capability }), title: run }, name, this.#standing, this.#facts)
    this.element = element("li", {}, this.#link)
  }

  show(run: RunInfo, nowMs: number, isSelected: boolean): void {
    const { label, tone } = describeStanding(run)
    this.#link.dataset.tone = tone
    this.#link.ariaCurrent = isSelected ? "page" : null
    setText(this.#standing, label)
    setText(this.#facts, `${count(run.headSeq + 1, "entry", "entries")} · ${age(nowMs - run.createdAtMs)}`)
  }
}
