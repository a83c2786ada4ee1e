// A subscription as the application sees it. The engine has checked every entry here, and keeps the cursors; this hands
// entries over, and tells it how many.

import { Deferred } from "./deferred.js"
import type { CapabilitySource, Driver } from "./driver.js"
import { type Entry, addRaw } from "./entries.js"
import { type WakelineError, closed, invalid } from "./errors.js"
import type { Cursor, Progress, Resync, Rewind, SubscriptionParams } from "./generated/wire.js"
import { checkFields, checkText } from "./options.js"

export interface SubscribeOptions<Payload = unknown> extends SubscriptionParams {
  /** Deals with one entry. With this the subscription runs by itself, and `applied` moves after each success. */
  apply?: (entry: Entry<Payload>) => unknown
  /** Entries that were not yet delivered have been compacted away. Restore state, say from a snapshot, and return its cursor. */
  onResync?: (resync: Resync, error: WakelineError) => Cursor | Promise<Cursor>
  /** Entries after `rewind.afterSeq` no longer stand. Take them back; the run goes on from there, or from a returned cursor. */
  onRewind?: (rewind: Rewind, error: WakelineError) => Cursor | void | Promise<Cursor | void>
  /** Under a prefix: one run was refused, and neither handler above is there for it. The others go on without it. */
  onRunError?: (error: WakelineError, runId: string) => unknown
  /** Under a prefix: a run was deleted. If its id is used again, that run is delivered from its start. */
  onRunDeleted?: (runId: string) => unknown
  /** Also opens this capability's branch. */
  branchCapability?: CapabilitySource
  /** Closes the subscription. */
  signal?: AbortSignal
}

const HANDLERS = ["apply", "onResync", "onRewind", "onRunError", "onRunDeleted"] as const
const FIELDS = [...HANDLERS, "scope", "cursors", "types", "name", "credit", "limit", "last", "from", "raw", "branchCapability", "signal"]
const CURSOR_FIELDS = ["runId", "afterSeq", "generation", "atMs"]

/** Stands among the batches, and is done when the consumer has dealt with all before it. */
type Step = () => unknown

export class Subscription<Payload = unknown> implements AsyncIterable<Entry<Payload>> {
  /** Resolves when all that was there at the start has been delivered; or has arrived, if nobody is iterating yet. */
  readonly caughtUp: Promise<void>
  /** Resolves when the subscription is closed or has delivered its run's closing entry, and rejects when it fails. */
  readonly finished: Promise<void>

  readonly #driver: Driver
  readonly #id: number
  readonly #caughtUp = new Deferred().optional()
  readonly #finished = new Deferred()
  readonly #release: () => void
  #batches: (Entry<Payload>[] | Step)[] = []
  #arrival: Deferred | undefined
  /** The steps that were taken before there was a consumer. */
  #earlySteps: Promise<unknown> = Promise.resolve()
  #refusal: { thrown: unknown } | undefined
  #isConsumed = false
  #isApplying = false
  #isClosed = false
  #lastProgress: Progress | undefined

  /** @internal */
  constructor(driver: Driver, options: SubscribeOptions<Payload>, open: Set<{ abandon(): void }>) {
    const { apply, onResync, onRewind, onRunError, onRunDeleted, branchCapability, signal, ...params } = checked(options)
    const job = {
      branchCapability,
      entries: (entries: Entry[], skip: number, text: string) => {
        if (params.raw) addRaw(entries, text)
        this.#arrive((skip > 0 ? entries.slice(skip) : entries) as Entry<Payload>[])
      },
      caughtUp: () => (this.#isConsumed ? this.#arrive(this.#caughtUp.resolve) : this.#caughtUp.resolve()),
      interrupted: (runId: string, error: WakelineError) => {
        const { resync, rewind } = error
        if (resync && onResync) this.#recover(false, () => onResync(resync, error))
        else if (rewind && onRewind) this.#recover(false, () => onRewind(rewind, error))
        else if (onRunError && "prefix" in params.scope) this.#recover(true, () => onRunError(error, runId))
        else this.#fail(error)
      },
      forgotten: (runId: string) =>
        this.#inTurn(async () => {
          await onRunDeleted?.(runId)
          this.#advance(1, 1)
        }),
      finished: () => this.#inTurn(() => this.#end()),
      failed: (error: WakelineError) => this.#fail(error),
    }
    this.#driver = driver
    this.#id = driver.start(job, (engine, branch) => engine.subscribe(params, apply !== undefined, branch))
    this.caughtUp = this.#caughtUp.promise
    // An iterator throws its failure. With `apply` there is no other place for it, so it must not pass unnoticed.
    this.finished = (apply ? this.#finished : this.#finished.optional()).promise

    const close = (): void => this.close()
    open.add(this)
    signal?.addEventListener("abort", close)
    this.#release = () => {
      open.delete(this)
      signal?.removeEventListener("abort", close)
    }
    if (apply) void this.#applyAll(apply)
    if (signal?.aborted) this.close()
  }

  /** Each entry, once and in order within its run. Leaving the loop closes the subscription. */
  [Symbol.asyncIterator](): AsyncGenerator<Entry<Payload>, void, undefined> {
    return this.#closing(this.#eachEntry())
  }

  /** The same entries in arrays, as they arrived. This is the fastest way to read. */
  batches(): AsyncGenerator<Entry<Payload>[], void, undefined> {
    return this.#closing(this.#eachBatch())
  }

  /** Where to resume from. It can still be read after the subscription has ended. */
  progress(): Progress {
    return this.#lastProgress ?? this.#driver.run((engine) => engine.progress(this.#id) as Progress)
  }

  /** Delivers nothing more. An `apply` that is under way still counts, and `finished` waits for it. */
  close(): void {
    this.#isClosed = true
    if (!this.#isApplying) this.#end()
  }

  /** @internal Ends at once, because the client is closing. */
  abandon(): void {
    this.#end()
  }

  /** A generator's own `return` waits behind a pending `next`, which on a quiet run is for ever. */
  #closing<T>(generator: AsyncGenerator<T, void, undefined>): AsyncGenerator<T, void, undefined> {
    for (const name of ["return", "throw"] as const) {
      const leave = generator[name].bind(generator)
      generator[name] = (value) => (this.close(), leave(value))
    }
    return generator
  }

  async *#eachEntry(): AsyncGenerator<Entry<Payload>, void, undefined> {
    for await (const batch of this.#consume()) {
      for (const entry of batch) {
        if (this.#isClosed) return
        this.#advance(1, 0)
        yield entry
      }
    }
  }

  async *#eachBatch(): AsyncGenerator<Entry<Payload>[], void, undefined> {
    for await (const batch of this.#consume()) {
      if (this.#isClosed) return
      this.#advance(batch.length, 0)
      yield batch
    }
  }

  #arrive(batch: Entry<Payload>[] | Step): void {
    if (this.#refusal) return
    this.#batches.push(batch)
    this.#arrival?.resolve()
  }

  /** With no entries before it, a step need not wait for a loop that may itself be waiting for `caughtUp`. */
  #inTurn(step: Step): void {
    if (this.#isConsumed || this.#refusal || this.#batches.some(Array.isArray)) return this.#arrive(step)
    const taken = (this.#earlySteps = this.#earlySteps.then(() => this.#isClosed || step()))
    taken.catch((thrown: unknown) => this.#fail(thrown))
    this.#arrive(() => taken)
  }

  /** Runs a handler in its turn, and tells the engine how the run goes on. Only then does progress move. */
  #recover(leaves: boolean, handle: () => unknown): void {
    this.#inTurn(async () => {
      const answer = await handle()
      // An arrow function's last expression is often not meant as an answer.
      const cursor = leaves || typeof answer !== "object" || !answer || !("afterSeq" in answer) ? undefined : answer
      if (cursor) checkFields(cursor, CURSOR_FIELDS, "cursor")
      if (!this.#lastProgress) this.#driver.run((engine) => engine.recover(this.#id, leaves, cursor))
    })
  }

  /** What has arrived is still delivered first. */
  #fail(thrown: unknown): void {
    this.#refusal ??= { thrown }
    this.#arrival?.resolve()
    if (this.#isConsumed) return
    this.#caughtUp.reject(thrown)
    this.#finished.reject(thrown)
    // Nobody may ever iterate, or close, a subscription that has failed with nothing to deliver.
    if (!this.#batches.some(Array.isArray)) queueMicrotask(() => this.#letGo())
  }

  /** The batches, and then the refusal if there is one. However this stops, the subscription ends. */
  async *#consume(): AsyncGenerator<Entry<Payload>[], void, undefined> {
    if (this.#isConsumed) throw invalid("a subscription has one consumer: one loop, or its apply")
    this.#isConsumed = true
    try {
      while (!this.#isClosed) {
        const next = this.#batches.shift()
        if (Array.isArray(next)) yield next
        else if (next) await next()
        else if (this.#refusal) throw this.#refusal.thrown
        else await (this.#arrival = new Deferred()).promise
      }
    } catch (thrown) {
      this.#end({ thrown })
      throw thrown
    } finally {
      this.#end()
    }
  }

  async #applyAll(apply: (entry: Entry<Payload>) => unknown): Promise<void> {
    try {
      for await (const batch of this.#consume()) {
        for (const entry of batch) {
          if (this.#isClosed) return
          this.#advance(1, 0)
          this.#isApplying = true
          try {
            await apply(entry)
          } catch (thrown) {
            return this.#end({ thrown })
          }
          this.#isApplying = false
          this.#advance(0, 1)
        }
      }
    } catch {
      // A refusal, which has already rejected `finished`.
    }
  }

  #advance(delivered: number, applied: number): void {
    if (!this.#lastProgress) this.#driver.run((engine) => engine.advance(this.#id, delivered, applied))
  }

  #letGo(): void {
    if (this.#lastProgress) return
    this.#lastProgress = this.progress()
    this.#driver.cancel(this.#id)
    this.#release()
  }

  /** Only the first call settles anything. */
  #end(failure?: { thrown: unknown }): void {
    this.#letGo()
    this.#isClosed = true
    this.#batches = []
    this.#arrival?.resolve()
    this.#caughtUp.reject(failure ? failure.thrown : closed("subscription"))
    if (failure) this.#finished.reject(failure.thrown)
    else this.#finished.resolve()
  }
}

function checked<Payload>(options: SubscribeOptions<Payload>): SubscribeOptions<Payload> {
  checkFields(options, FIELDS)
  const { scope, cursors, types, name } = options
  const misfit = HANDLERS.find((handler) => options[handler] !== undefined && typeof options[handler] !== "function")
  if (misfit) throw invalid("expected a function", misfit)
  checkFields(scope, ["runId", "prefix"], "scope")
  if (Object.keys(scope).length !== 1) throw invalid("give either runId or prefix", "scope")
  if (Array.isArray(cursors)) cursors.forEach((cursor, index) => checkFields(cursor, CURSOR_FIELDS, `cursors.${index}`))
  checkText({ scope, cursors, types, name })
  return options
}
