// All that one capability shows: its client, the run list if it may list, and the chosen run.

import { type Client, type Info, WakelineError, connect } from "wakeline/slim"
import { showConnection } from "./connection.js"
import { element } from "./dom.js"
import { formatLink } from "./link.js"
import { chooseRun, failure, noRun } from "./notices.js"
import { RunList } from "./run-list.js"
import { Timeline } from "./timeline.js"

export class Viewer {
  readonly capability: string

  readonly #root: HTMLElement
  readonly #main = element("main")
  readonly #closing = new AbortController()
  #client: Client | undefined
  #info: Info | undefined
  #list: RunList | undefined
  #timeline: Timeline | undefined
  #run: string | undefined

  constructor(root: HTMLElement, capability: string, run: string | undefined) {
    this.capability = capability
    this.#root = root
    this.#run = run
    root.replaceChildren(this.#main)
    showConnection({ state: "connecting" })
    this.#draw()
    this.#start().catch((error: unknown) => this.#fail(error))
  }

  show(run: string | undefined): void {
    if (run === this.#run) return
    this.#run = run
    this.#draw()
  }

  close(): void {
    this.#closing.abort()
    this.#timeline?.close()
    this.#client?.close()
    this.#client = undefined
  }

  async #start(): Promise<void> {
    const { signal } = this.#closing
    // Relative, so that the page also works under a proxy's path prefix.
    const client = await connect({ url: ".", wasm: new URL("wakeline.wasm", location.href), capability: this.capability })
    if (signal.aborted) return client.close()
    this.#client = client
    const unwatch = client.status.watch((status) => {
      showConnection(status)
      if (status.state === "refused" && status.error) this.#fail(new WakelineError(status.error))
    })
    signal.addEventListener("abort", unwatch)
    this.#draw()

    const info = (this.#info = await client.info({ signal }))
    if (signal.aborted) return
    if (info.runId === undefined && info.branchId === undefined) {
      this.#list = new RunList(client, info, this.capability, signal)
      this.#list.select(this.#run)
      this.#root.prepend(this.#list.element)
    }
    if (!this.#timeline) this.#draw()
  }

  #draw(): void {
    if (this.#closing.signal.aborted) return
    const { capability } = this
    const run = this.#run
    this.#timeline?.close()
    this.#timeline = undefined
    this.#list?.select(run)
    document.title = run ? `${run} · Wakeline` : "Wakeline"
    if (this.#client && run) {
      this.#timeline = new Timeline(this.#client, { run, capability })
      this.#main.replaceChildren(this.#timeline.element)
      this.#timeline.focus()
    } else if (!this.#info) this.#main.replaceChildren(element("p", { class: "empty" }, "Loading…"))
    else if (this.#info.runId !== undefined) location.replace(formatLink({ run: this.#info.runId, capability }))
    else this.#main.replaceChildren(this.#list ? chooseRun() : noRun())
  }

  #fail(error: unknown): void {
    if (this.#closing.signal.aborted) return
    this.close()
    showConnection({ state: WakelineError.is(error, "unauthorized") ? "refused" : "closed" })
    this.#root.replaceChildren(element("main", {}, failure(error)))
  }
}
