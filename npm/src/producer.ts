// A producer as the application sees it. The engine batches, orders and resends; this makes promises of that.

import { Deferred } from "./deferred.js"
import type { Driver } from "./driver.js"
import { type WakelineError, closed, invalid } from "./errors.js"
import type { NewEntry } from "./generated/wire.js"
import { checkFields, checkString, toJson } from "./options.js"

export interface ProducerOptions {
  /** How much may wait for the server before `write` waits too. The default is 8 MiB. */
  bufferBytes?: number
}

const ENTRY_FIELDS = ["eventType", "payload", "meta"]
const MOST_BUFFER_BYTES = 2 ** 30

/** Writes entries to one run, in order and once each. After a refusal it takes no more, since order could not be kept. */
export class Producer {
  readonly #driver: Driver
  readonly #id: number
  #written = 0
  #acknowledged = 0
  #failure: WakelineError | undefined
  #isClosing = false
  /** Settles at the next acknowledgement or failure. */
  #change = new Deferred()

  /** @internal */
  constructor(driver: Driver, runId: string, options: ProducerOptions) {
    checkString(runId, "runId")
    checkFields(options, ["bufferBytes"])
    const { bufferBytes } = options
    if (bufferBytes !== undefined && !(bufferBytes >= 1 && bufferBytes <= MOST_BUFFER_BYTES)) {
      throw invalid(`must be from 1 to ${MOST_BUFFER_BYTES}`, "bufferBytes")
    }
    const job = {
      acknowledged: (entries: number) => {
        this.#acknowledged += entries
        this.#changed()
      },
      failed: (error: WakelineError) => {
        this.#failure = error
        this.#changed()
      },
    }
    this.#driver = driver
    this.#id = driver.start(job, (engine) => engine.producer(runId, bufferBytes))
  }

  /** Takes the entry as it is now, and resolves once it is within the buffer's bound. A bad entry is refused alone. */
  async write(entry: NewEntry): Promise<void> {
    if (this.#failure || this.#isClosing) throw this.#failure ?? closed("producer")
    checkFields(entry, ENTRY_FIELDS)
    const { eventType, payload, meta } = entry
    checkString(eventType, "eventType")
    const text = toJson({ eventType, payload, meta })
    const hasRoom = this.#driver.run((engine) => (engine.write(this.#id, eventType, text), engine.hasRoom(this.#id)))
    const count = ++this.#written
    if (!hasRoom) await this.#until(() => this.#acknowledged >= count || this.#hasRoom())
  }

  /** Resolves once every entry written so far is on the server's disk. */
  flush(): Promise<void> {
    const count = this.#written
    return this.#until(() => this.#acknowledged >= count)
  }

  /** Flushes, and takes no more entries. */
  async close(): Promise<void> {
    this.#isClosing = true
    await this.flush()
    this.#driver.cancel(this.#id)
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
