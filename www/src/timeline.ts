// One run on the screen: its heading, and its rows, which stick to the tail unless the reader has scrolled up.

import { type Client, WakelineError } from "wakeline/slim"
import { button, element, paced, setText } from "./dom.js"
import { count } from "./format.js"
import { formatLink } from "./link.js"
import { runChange, runProblem } from "./notices.js"
import { Rows } from "./rows.js"
import { type Change, Run } from "./run.js"
import { describeStanding, isStalled } from "./standing.js"

/** How near the end, in pixels, counts as being there. */
const NEAR = 4
const STALLED = "This run's producer has stopped answering, and may have died. If it comes back, the run goes on here."

export class Timeline {
  readonly element: HTMLElement

  readonly #client: Client
  readonly #runId: string
  readonly #closing = new AbortController()
  readonly #redraw = paced(() => this.#closing.signal.aborted || this.#draw())
  readonly #rows = new Rows()
  readonly #status = element("span", { class: "badge", hidden: "" })
  readonly #length = element("span", { class: "length" })
  readonly #problem = element("div", { class: "problem", role: "alert", hidden: "" })
  readonly #change = element("div", { class: "change", role: "alert", hidden: "" })
  readonly #stalled = element("p", { class: "stalled", role: "status", hidden: "" }, STALLED)
  readonly #floor = element("p", { class: "floor", hidden: "" })
  readonly #empty = element("p", { class: "empty" }, "Loading…")
  readonly #earlier = new Pager("earlier", () => void this.#run.page("earlier"))
  readonly #later = new Pager("later", () => void this.#run.page("later"))
  readonly #jump = button("Jump to latest", () => this.#showTail())
  // A log that announced each line would drown a screen reader.
  readonly #scroller = element("div", { class: "scroller", role: "log", "aria-live": "off", "aria-label": "Timeline", tabindex: "0" })
  #run: Run
  #scrollTop = 0

  constructor(client: Client, link: { run: string; capability: string }) {
    this.#client = client
    this.#runId = link.run
    this.#run = this.#open()

    const back = element("a", { class: "back", href: formatLink({ capability: link.capability }) }, "‹ Runs")
    const heading = element("header", {}, back, element("h1", {}, link.run), this.#status, this.#length)
    Object.assign(this.#jump, { className: "jump", hidden: true })
    this.#scroller.append(this.#floor, this.#earlier.element, this.#rows.element, this.#empty, this.#later.element)
    const banners = [this.#problem, this.#change, this.#stalled]
    this.element = element("section", { class: "timeline" }, heading, ...banners, this.#scroller, this.#jump)

    this.#scroller.addEventListener("scroll", () => this.#noticeScroll(), { passive: true })
    const resizes = new ResizeObserver(this.#redraw)
    resizes.observe(this.#scroller)
    this.#closing.signal.addEventListener("abort", () => resizes.disconnect())
  }

  focus(): void {
    this.#scroller.focus({ preventScroll: true })
  }

  close(): void {
    this.#closing.abort()
    this.#run.close()
  }

  #open(): Run {
    return new Run(this.#client, this.#runId, { changed: this.#redraw, ended: (change) => this.#showChange(change) })
  }

  /** Drops all that is shown, and opens the run as it now is. */
  #reopen(): void {
    this.#run.close()
    this.#run = this.#open()
    this.#rows.clear()
    this.#scrollTop = 0
    this.#problem.hidden = true
    this.#redraw()
  }

  #showChange(change: Change): void {
    this.#reopen()
    const dismiss = button("Dismiss", () => {
      this.#change.hidden = true
      this.focus()
    })
    this.#change.replaceChildren(element("p", {}, runChange(change)), dismiss)
    this.#change.hidden = false
  }

  #showTail(): void {
    this.#scrollTop = this.#scroller.scrollTop
    this.#run.showTail()
    this.focus()
  }

  #noticeScroll(): void {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller
    const below = scrollHeight - clientHeight - scrollTop
    const moved = scrollTop - this.#scrollTop
    this.#scrollTop = scrollTop
    // By direction, since a smooth scroll upwards starts near the end, and a resize moves the end with no scroll at all.
    const isLeaving = moved < 0 && below > 1
    if (moved > 0 && below <= NEAR && this.#run.later === 0) this.#run.showTail()
    else if (isLeaving || !this.#run.isAtTail) this.#run.readingSeq = this.#rows.seqAt(scrollTop - this.#rows.element.offsetTop)
    this.#jump.hidden = this.#run.isAtTail
  }

  #draw(): void {
    const run = this.#run
    this.#noticeScroll()
    this.#drawStanding()

    const hadFocus = this.#scroller.contains(document.activeElement)
    const rowsTop = this.#rows.element.offsetTop
    this.#floor.hidden = run.compacted === 0
    setText(this.#floor, `The run's first ${count(run.compacted, "entry was", "entries were")} removed by compaction.`)
    this.#earlier.show(run.isLoaded ? run.earlier : 0, run.isPaging)
    this.#later.show(run.later, run.isPaging)
    const moved = this.#rows.element.offsetTop - rowsTop + this.#rows.show(run.shown.items)
    if (run.isAtTail) this.#scroller.scrollTop = this.#scroller.scrollHeight
    else if (moved !== 0) this.#scroller.scrollTop = this.#scrollTop + moved
    this.#scrollTop = this.#scroller.scrollTop
    if (hadFocus && !this.#scroller.querySelector(".pager:not([hidden]) :focus")) this.focus()
  }

  #drawStanding(): void {
    const run = this.#run
    const { label, tone } = run.isDeleted ? { label: "deleted", tone: "plain" } : describeStanding(run.standing)
    this.#status.hidden = !run.isLoaded || run.error !== undefined || (run.length === 0 && !run.isDeleted)
    this.#status.dataset.tone = tone
    setText(this.#status, this.#status.hidden ? "" : label)
    this.#stalled.hidden = !isStalled(run.standing)
    const isLoading = !run.isLoaded && !run.error
    setText(this.#length, run.length > 0 ? `${isLoading ? "Loading… " : ""}${count(run.length, "entry", "entries")}` : "")
    this.#empty.hidden = run.length > 0 || run.error !== undefined
    const nothing = run.isDeleted ? "This run was deleted." : "Nothing has been written to this run yet. Entries will appear as they come."
    setText(this.#empty, isLoading ? "Loading…" : nothing)
    if (run.error && this.#problem.hidden) this.#showProblem(run.error)
  }

  #showProblem(error: unknown): void {
    this.#problem.replaceChildren(element("p", {}, runProblem(error)))
    if (!WakelineError.is(error, "unauthorized")) this.#problem.append(button("Reload the run", () => this.#reopen()))
    this.#problem.hidden = false
  }
}

/** Stands for the entries on one side of those that are shown. */
class Pager {
  readonly element: HTMLElement
  readonly #side: string
  readonly #label = element("span")
  readonly #button: HTMLButtonElement

  constructor(side: string, onClick: () => void) {
    this.#side = side
    this.#button = button(`Show ${side}`, onClick)
    this.element = element("div", { class: `pager ${side}`, hidden: "" }, this.#label, this.#button)
  }

  show(entries: number, isBusy: boolean): void {
    this.element.hidden = entries === 0
    setText(this.#label, `${count(entries, `${this.#side} entry is`, `${this.#side} entries are`)} not shown`)
    // A button that was really disabled would lose the keyboard's focus.
    this.#button.ariaDisabled = String(isBusy)
  }
}
