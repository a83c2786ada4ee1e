// Listing runs, and keeping a listing live. Changes are hints that patch the list; when the server has none to give, the
// list is read again.

import { type BranchOptions, type CallOptions, call } from "./calls.js"
import type { Driver } from "./driver.js"
import type { WakelineError } from "./errors.js"
import type { Info, ListRunsParams, Order, RunChanges, RunChangesParams, RunInfo, RunList } from "./generated/wire.js"
import { checkFields } from "./options.js"
import { Cell, type Watchable } from "./watchable.js"

export interface WatchRunsOptions extends BranchOptions {
  /** By default, all that the capability opens. */
  prefix?: string
  order?: Order
  /** Keeps only the first so many. By default there is no bound. */
  limit?: number
  /** Closes the watch. */
  signal?: AbortSignal
}

export interface RunsSnapshot {
  runs: readonly RunInfo[]
  /** False until the first listing has arrived. */
  loaded: boolean
  /** The refusal that ended the watch. */
  error?: WakelineError
}

export interface RunsWatch extends Watchable<RunsSnapshot> {
  close(): void
}

/** Changes that come within this time of each other arrive together. */
const COALESCE_MS = 200

export class Runs {
  readonly #driver: Driver

  /** @internal */
  constructor(driver: Driver) {
    this.#driver = driver
  }

  /** One page of runs. Pass its `next` as `after` for the following one. */
  list(options: ListRunsParams & BranchOptions & CallOptions = {}): Promise<RunList> {
    return call(this.#driver, "listRuns", options)
  }

  /** The runs that changed since an earlier answer. `watch` is built on this. */
  changes(options: RunChangesParams & BranchOptions & CallOptions = {}): Promise<RunChanges> {
    return call(this.#driver, "runChanges", options)
  }

  /** Keeps a listing live, without reading any entry. */
  watch(options: WatchRunsOptions = {}, listener?: (snapshot: RunsSnapshot) => void): RunsWatch {
    checkFields(options, ["prefix", "order", "limit", "branchCapability", "signal"])
    const controller = new AbortController()
    const watch = Object.assign(new Cell<RunsSnapshot>({ runs: [], loaded: false }), { close: () => controller.abort() })
    options.signal?.addEventListener("abort", watch.close, { signal: controller.signal })
    if (options.signal?.aborted) watch.close()
    if (listener) watch.watch(listener)
    this.#follow({ ...options, signal: controller.signal }, (runs) => watch.set({ runs, loaded: true })).catch((error: unknown) => {
      if (!controller.signal.aborted && !this.#driver.isClosed) watch.set({ ...watch.current, error: error as WakelineError })
      watch.close()
    })
    return watch
  }

  async #follow({ order, limit = Infinity, ...shared }: WatchRunsOptions, show: (runs: RunInfo[]) => void): Promise<never> {
    const { limits } = await call<Info>(this.#driver, "info", { signal: shared.signal })
    let runs: RunInfo[] = []
    let after: string | undefined
    for (;;) {
      // Changes are asked for before the list is read, so that none falls between the two.
      const changes = await this.changes({ ...shared, after, waitMs: limits.waitMs })
      after = changes.next
      if (changes.relist) runs = await this.#listAll({ ...shared, order }, limit, limits.pageEntries)
      else if (changes.runs.length > 0) runs = patched(runs, changes.runs, order).slice(0, limit)
      else continue
      show(runs)
      await new Promise((resolve) => setTimeout(resolve, COALESCE_MS))
    }
  }

  async #listAll(options: WatchRunsOptions, limit: number, pageRuns: number): Promise<RunInfo[]> {
    const runs: RunInfo[] = []
    let after: string | undefined
    do {
      const page = await this.list({ ...options, after, limit: Math.min(limit - runs.length, pageRuns) })
      runs.push(...page.runs)
      after = page.next
    } while (after !== undefined && runs.length < limit)
    return runs
  }
}

function patched(runs: readonly RunInfo[], changed: readonly RunInfo[], order: Order | undefined): RunInfo[] {
  const unseen = new Map(changed.map((run) => [run.runId, run]))
  const known = runs.map((run) => {
    const hint = unseen.get(run.runId)
    unseen.delete(run.runId)
    // A listing may be newer than a hint that was recorded before it was read.
    return hint && (hint.generation - run.generation || hint.headSeq - run.headSeq) >= 0 ? hint : run
  })
  if (unseen.size === 0) return known
  return [...known, ...unseen.values()].toSorted(order === "newest" ? (a, b) => b.createdAtMs - a.createdAtMs : byId)
}

/** By code point, which is the order of UTF-8 bytes; `<` would put emoji before some other characters. */
function byId({ runId: a }: RunInfo, { runId: b }: RunInfo): number {
  let at = 0
  while (at < a.length && a[at] === b[at]) at++
  return (a.codePointAt(at) ?? -1) - (b.codePointAt(at) ?? -1)
}
