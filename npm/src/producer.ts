// A producer as the application sees it. The engine batches, orders, resends and keeps the lease; this makes promises of that.

import { Deferred } from "./deferred.js"
import type { Driver } from "./driver.js"
import { type WakelineError, closed } from "./errors.js"
import type { CloseBody, LeaseOptions, NewEntry, ProducerParams } from "./generated/wire.js"
import { checkFields, checkString, checkWhole, toJson } from "./options.js"

export interface ProducerOptions extends Omit<ProducerParams, "lease"> {
  /** Holds the run's lease, so that nobody else writes to it and viewers learn if this producer dies. */
  lease?: boolean | LeaseOptions
}

const ENTRY_FIELDS = ["eventType", "payload", "meta"]
const MOST_BUFFER_BYTES = 2 ** 30

/** Writes entries to one run, in order and once each. After a refusal it takes no more, since order could not be kept. */
export class Producer {
  /** With a lease: what other writes to the run, such as snapshots, present as their `fence`. */
  readonly fence: string | undefined
  /** Aborts with the refusal that ends this producer, such as `fence_lost`, so that the work can stop too. */
  readonly signal: AbortSignal

  readonly #driver: Driver
  readonly #id: number
  #written = 0
  #acknowledged = 0
  #isClaiming: boolean
  #isEnded = false
  #failure: WakelineError | undefined
  #closing: Promise<void> | undefined
  #status: CloseBody["status"] | undefined
  /** Settles at the next acknowledgement or failure. */
  #change = new Deferred()

  /** @internal */
  constructor(driver: Driver, runId: string, options: ProducerOptions) {
    checkString(runId, "runId")
    checkFields(options, ["bufferBytes", "lease"])
    const params = { ...options, lease: options.lease === true ? {} : options.lease || undefined }
    checkWhole(params.bufferBytes, MOST_BUFFER_BYTES, "bufferBytes")
    if (params.lease) checkFields(params.lease, ["ttlMs", "takeover"], "lease")
    const controller = new AbortController()
    const job = {
      acknowledged: (entries: number) => {
        this.#acknowledged += entries
        this.#isClaiming = false
        this.#changed()
      },
      answered: () => {
        this.#isEnded = true
        this.#changed()
      },
      failed: (error: WakelineError) => {
        this.#failure = error
        this.#changed()
        queueMicrotask(() => controller.abort(error))
      },
    }
    this.#driver = driver
    this.#isClaiming = params.lease !== undefined
    this.#id = driver.start(job, (engine) => engine.producer(runId, params))
    this.fence = driver.run((engine) => engine.fence(this.#id))
    this.signal = controller.signal
  }

  /** Takes the entry as it is now, and resolves once it is within the buffer's bound. A bad entry is refused alone. */
  async write(entry: NewEntry): Promise<void> {
    if (this.#failure || this.#closing) throw this.#failure ?? closed("producer")
    checkFields(entry, ENTRY_FIELDS)
    const { eventType, payload, meta } = entry
    checkString(eventType, "eventType")
    const text = toJson({ eventType, payload, meta })
    const hasRoom = this.#driver.run((engine) => (engine.write(this.#id, eventType, text), engine.hasRoom(this.#id)))
    const count = ++this.#written
    if (!hasRoom) await this.#until(() => this.#acknowledged >= count || this.#hasRoom())
  }

  /** Resolves once every entry written so far is on the server's disk, and the lease, if there is one, has been claimed. */
  flush(): Promise<void> {
    const count = this.#written
    return this.#until(() => this.#acknowledged >= count && !this.#isClaiming)
  }

  /** Flushes, and takes no more entries. With a `status` it then closes the run; without, it gives up its lease. */
  async close(closing?: CloseBody): Promise<void> {
    if (closing !== undefined) checkFields(closing, ["status", "ifDrained"])
    // Otherwise this would report an ending that the run never got.
    if (this.#closing && closing && closing.status !== this.#status) throw this.#failure ?? closed("producer")
    if (!this.#closing) {
      if (this.#failure && (closing || this.fence)) throw this.#failure
      const takesCall = !this.#failure && this.#driver.run((engine) => engine.finish(this.#id, closing))
      this.#status = closing?.status
      this.#closing = takesCall ? this.#until(() => this.#isEnded) : this.flush().then(() => this.#driver.cancel(this.#id))
    }
    return this.#closing
  }

  #hasRoom(): boolean {
    return !this.#failure && this.#driver.run((engine) => engine.hasRoom(this.#id))
  }

  async #until(isDone: () => boolean): Promise<void> {
    while (!isDone()) {
      if (this.#failure) throw this.#failure
      await this.#change.promise
    }
  }

  #changed(): void {
    this.#change.resolve()
    this.#change = new Deferred()
  }
}
