// The one kind of error that this package throws.

import type { ErrorCode, ErrorFields, Resync, Rewind } from "./generated/wire.js"

/** A refusal by the server, or a failure that the client found. `code` says which. */
export class WakelineError extends Error {
  override readonly name = "WakelineError"
  declare readonly code: ErrorCode
  /** The bad field, such as `3.eventType`. */
  declare readonly path?: string
  /** The least time to wait before trying again. */
  declare readonly retryAfterMs?: number
  /** With `sequence_conflict`: where the run really is. */
  declare readonly headSeq?: number
  /** With `lineage_changed`: how much of the cursor's history still stands. */
  declare readonly rewind?: Rewind
  /** With `lineage_changed`: true if the run was deleted. */
  declare readonly deleted?: boolean
  /** With `compacted`: where the run's entries now begin. */
  declare readonly resync?: Resync

  constructor({ message, ...fields }: ErrorFields, options?: ErrorOptions) {
    super(message, options)
    Object.assign(this, fields)
  }

  /** Checks the shape and not the prototype, so it also knows errors from another copy of the package, or a worker. */
  static is(value: unknown, code?: ErrorCode): value is WakelineError {
    const error = value as Partial<WakelineError> | null | undefined
    const hasShape = error?.name === "WakelineError" && typeof error.code === "string" && typeof error.message === "string"
    return hasShape && (code === undefined || error.code === code)
  }
}

export function invalid(message: string, path?: string): WakelineError {
  return new WakelineError({ code: "invalid_request", message, ...(path !== undefined && { path }) })
}

export function closed(what: string): WakelineError {
  return new WakelineError({ code: "closed", message: `the ${what} was closed` })
}

/** Calls into the wasm, which refuses by throwing an error's bare fields. */
export function refusable<T>(call: () => T): T {
  try {
    return call()
  } catch (thrown) {
    throw thrown instanceof Error ? thrown : new WakelineError(thrown as ErrorFields)
  }
}
