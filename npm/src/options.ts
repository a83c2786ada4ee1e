// Checks on what the application passes, for what could not be checked once it is in the wasm.

import { invalid } from "./errors.js"

/** Refuses a field that is not known, so that a typo cannot switch off a check. */
export function checkFields(value: unknown, known: readonly string[], path?: string): void {
  if (typeof value !== "object" || value === null) throw invalid("expected an object", path)
  for (const name in value) {
    if (!known.includes(name)) throw invalid("unknown field", within(path, name))
  }
}

/** Refuses half a surrogate pair. It would reach the wasm as U+FFFD, and so make one id of two. */
export function checkText(value: unknown, path?: string): void {
  if (typeof value === "string" && /\p{Surrogate}/u.test(value)) throw invalid("the text has an unpaired surrogate", path)
  if (typeof value === "object" && value !== null) {
    for (const [name, inner] of Object.entries(value)) checkText(inner, within(path, name))
  }
}

export function checkString(value: unknown, path: string): asserts value is string {
  if (typeof value !== "string") throw invalid("expected a string", path)
  checkText(value, path)
}

/** Refuses a subject that is undefined by mistake, which would widen a capability to all that its maker opens. */
export function checkSubject(options: { prefix?: unknown; runId?: unknown; branchId?: unknown }): void {
  for (const name of ["prefix", "runId", "branchId"] as const) {
    if (name in options) checkString(options[name], name)
  }
}

export function checkWhole(value: number | undefined, most: number, path: string): void {
  if (value !== undefined && !(Number.isInteger(value) && value >= 1 && value <= most)) throw invalid(`must be from 1 to ${most}`, path)
}

/** The value as it is now. The engine's own message may quote it, so that is only the error's `cause`. */
export function toJson(value: unknown): string {
  try {
    return JSON.stringify(value) ?? "null"
  } catch (cause) {
    throw Object.assign(invalid("the value is not JSON: it has a cycle or a BigInt, or is nested too deeply"), { cause })
  }
}

function within(path: string | undefined, name: string): string {
  return path === undefined ? name : `${path}.${name}`
}
