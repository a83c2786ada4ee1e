// The client's methods for a run's life: looking around, leases, closing, snapshots, compaction, rewinds and deletion.

import { type BranchOptions, type CallOptions, type RawOptions, call } from "./calls.js"
import type { Driver } from "./driver.js"
import type { Entry, Page } from "./entries.js"
import { WakelineError, invalid } from "./errors.js"
import type * as wire from "./generated/wire.js"

export interface WriteOptions extends CallOptions {
  /** Write only if the run is at this generation. The default is the one that this client's last write to it reported. */
  generation?: number
}

export interface FencedOptions extends WriteOptions {
  /** The lease's fence, while the run is claimed. */
  fence?: string
}

export interface Snapshot<State = unknown> extends wire.SnapshotHead {
  state: State
}

export interface Checkpoint<State = unknown> extends wire.CheckpointHead {
  state: State
}

export type SnapshotOptions = wire.SnapshotParams & BranchOptions & CallOptions
export type PutSnapshotOptions = { runId: string; projection: string } & wire.SnapshotBody & FencedOptions
export type DeleteSnapshotOptions = Omit<wire.SnapshotParams, "atLeastSeq"> & FencedOptions

/** How many entries `context` gives on each side. */
const AROUND = 2

export abstract class History {
  /** @internal */
  protected abstract readonly driver: Driver

  /** An entry, and two on each side of it where there are so many. It moves no cursor. */
  async context<Payload = unknown>(
    runId: string,
    seq: number,
    options: RawOptions & BranchOptions & CallOptions = {},
  ): Promise<Entry<Payload>[]> {
    if (!Number.isSafeInteger(seq) || seq < 0) throw invalid("expected an entry's number", "seq")
    const entries: Entry<Payload>[] = []
    let generation: number | undefined
    // Large entries take more than one page.
    for (let beforeSeq: number | undefined = seq + AROUND + 1; beforeSeq !== undefined && beforeSeq > seq - AROUND; ) {
      const params = { ...options, runId, generation, beforeSeq, limit: beforeSeq - (seq - AROUND) }
      const page: Page<Payload> = await call(this.driver, "readRun", params)
      generation = page.cursors[0]?.generation ?? 0
      const { floorSeq: checkpointSeq = -1 } = page
      if (seq <= checkpointSeq) {
        const resync = { runId, checkpointSeq, generation }
        throw new WakelineError({ code: "compacted", message: "the entry was compacted away", resync })
      }
      if (page.beforeSeq !== undefined && page.beforeSeq >= beforeSeq) {
        throw new WakelineError({ code: "protocol_violation", message: "a page made no progress" })
      }
      entries.unshift(...page.entries.filter((entry) => entry.seq >= seq - AROUND))
      beforeSeq = page.beforeSeq
    }
    if (!entries.some((entry) => entry.seq === seq)) throw new WakelineError({ code: "not_found", message: "there is no such entry" })
    return entries
  }

  /** Appends the run's last entry. Subscriptions to it finish once they have delivered that. */
  closeRun(runId: string, { status, ifDrained, ...options }: wire.CloseBody & FencedOptions): Promise<wire.Appended> {
    return call(this.driver, "close", { ...options, runId }, { status, ifDrained })
  }

  /** Claims the run, or renews the claim. `producer` does this by itself, given its `lease` option. */
  lease(runId: string, { fence, ttlMs, takeover, renew, ...options }: wire.LeaseBody & WriteOptions): Promise<wire.Leased> {
    return call(this.driver, "lease", { ...options, runId }, { fence, ttlMs, takeover, renew })
  }

  releaseLease(runId: string, options: FencedOptions & { fence: string }): Promise<wire.Deleted> {
    return call(this.driver, "releaseLease", { ...options, runId })
  }

  /** The state through some entry, and the cursor from which to follow on. */
  snapshot<State = unknown>(options: SnapshotOptions): Promise<Snapshot<State>> {
    return call(this.driver, "snapshot", options)
  }

  /** Publishes state through `seq` to every reader of the run. */
  putSnapshot({ projectionVersion, seq, lineageId, state, ...options }: PutSnapshotOptions): Promise<wire.Stored> {
    return call(this.driver, "putSnapshot", options, { projectionVersion, seq, lineageId, state })
  }

  deleteSnapshot(options: DeleteSnapshotOptions): Promise<wire.Deleted> {
    return call(this.driver, "deleteSnapshot", options)
  }

  /** The producer's private state. Reading it needs `write`. */
  checkpoint<State = unknown>(runId: string, options: CallOptions = {}): Promise<Checkpoint<State>> {
    return call(this.driver, "checkpoint", { ...options, runId })
  }

  putCheckpoint(runId: string, { seq, state, ...options }: wire.CheckpointBody & FencedOptions): Promise<wire.Stored> {
    return call(this.driver, "putCheckpoint", { ...options, runId }, { seq, state })
  }

  deleteCheckpoint(runId: string, options: FencedOptions = {}): Promise<wire.Deleted> {
    return call(this.driver, "deleteCheckpoint", { ...options, runId })
  }

  /** Deletes the entries through `throughSeq`, which every snapshot and the checkpoint must cover. */
  compact(runId: string, { throughSeq, ...options }: { throughSeq: number } & WriteOptions): Promise<wire.Compacted> {
    return call(this.driver, "compact", { ...options, runId }, { throughSeq })
  }

  /** Sets aside the entries after `afterSeq`. Without a `generation`, it first asks for the run's. */
  async rewind(runId: string, { afterSeq, ...options }: { afterSeq: number } & WriteOptions): Promise<wire.Rewind> {
    return call(this.driver, "rewind", await this.#pinned(runId, options), { afterSeq })
  }

  /** Deletes the run for good. Without a `generation`, it first asks for the run's. */
  async deleteRun(runId: string, options: WriteOptions = {}): Promise<wire.Deleted> {
    return call(this.driver, "deleteRun", await this.#pinned(runId, options))
  }

  /** Sent again without a generation, these would also undo what was written after their first arrival. */
  async #pinned(runId: string, options: WriteOptions): Promise<WriteOptions & { runId: string }> {
    const current = (): Promise<Page> => call(this.driver, "readRun", { runId, beforeSeq: 0, signal: options.signal })
    return { ...options, runId, generation: options.generation ?? (await current()).cursors[0]?.generation }
  }
}
