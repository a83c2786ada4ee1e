// A request with one answer, as a promise. The engine sends it again until it is answered or refused.

import type { CapabilitySource, Driver } from "./driver.js"
import { type Entry, addRaw } from "./entries.js"
import { checkText, toJson } from "./options.js"

export interface CallOptions {
  /** Stops waiting, and rejects with the signal's reason. A write that has been sent may still commit. */
  signal?: AbortSignal
}

export interface BranchOptions {
  /** Also opens this capability's branch. */
  branchCapability?: CapabilitySource
}

export interface RawOptions {
  /** Adds each entry's JSON text, as `raw`. */
  raw?: boolean
}

type Options = CallOptions & BranchOptions & RawOptions

/** Sends `options` as the route's parameters, but for those that are the client's own. The server refuses unknown ones. */
export function call<Reply>(driver: Driver, name: string, options: object, body?: unknown): Promise<Reply> {
  const { signal, branchCapability, raw, ...params } = options as Options
  let abort: (() => void) | undefined
  const answer = new Promise<Reply>((resolve, reject) => {
    signal?.throwIfAborted()
    checkText(params)
    const given = Object.entries(params).filter(([, value]) => value !== undefined)
    const flat = given.flatMap(([key, value]) => [key, Array.isArray(value) ? value.join(",") : value])
    const text = body === undefined ? undefined : toJson(body)
    const answered = (result: unknown, message: string): void => {
      if (raw) addRaw((result as { entries?: Entry[] }).entries ?? [], message)
      resolve(result as Reply)
    }
    const id = driver.start({ branchCapability, answered, failed: reject }, (engine, branch) => engine.call(name, flat, text, branch))
    abort = () => {
      driver.cancel(id)
      reject(signal?.reason)
    }
    signal?.addEventListener("abort", abort)
  })
  return signal ? answer.finally(() => abort && signal.removeEventListener("abort", abort)) : answer
}

/** The same, for a route that takes its options as its body. */
export function post<Reply>(driver: Driver, name: string, options: object): Promise<Reply> {
  const { signal, branchCapability, raw, ...body } = options as Options
  return call(driver, name, { signal, branchCapability, raw }, body)
}
