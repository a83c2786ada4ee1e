// Carries out what the wasm engine decides, and tells it what happened. No decision is made here.

import type { Entry } from "./entries.js"
import { WakelineError, closed, refusable } from "./errors.js"
import type { Engine } from "./generated/client.js"
import type { ErrorFields, RunRefusal, Status } from "./generated/wire.js"
import type { Socket, Transport } from "./transport.js"
import { Cell } from "./watchable.js"

/** A capability, or a function that gets one. The function is asked again before expiry, and once more on a refusal. */
export type CapabilitySource = string | (() => string | Promise<string>)

/** Hears about one call, subscription or producer. It is called from within the engine, so it runs no user's code. */
export interface Job {
  branchCapability?: CapabilitySource
  answered?(result: unknown, text: string): void
  entries?(entries: Entry[], skip: number, text: string): void
  caughtUp?(): void
  interrupted?(runId: string, error: WakelineError): void
  forgotten?(runId: string): void
  finished?(): void
  acknowledged?(entries: number): void
  failed(error: WakelineError): void
}

/** Browsers open six connections to a host, and appends need some of them. */
const HELD_POLLS_IN_BROWSERS = 4
const HELD_POLLS_ELSEWHERE = 1024
const LONGEST_TIMER_MS = 2 ** 31 - 1
const PROBE_EVENTS = ["online", "pageshow", "visibilitychange"]

export class Driver {
  readonly status = new Cell<Status>({ state: "connecting" })
  readonly #url: string
  readonly #capability: CapabilitySource
  readonly #transport: Transport
  readonly #jobs = new Map<number, Job>()
  readonly #fetches = new Map<number, AbortController>()
  #engine: Engine | undefined
  #socket: Socket | undefined
  #timer: ReturnType<typeof setTimeout> | undefined
  #isBusy = false
  /** The message that the engine is looking at. */
  #text = ""

  /** @internal */
  constructor(Class: typeof Engine, url: string, capability: CapabilitySource, transport: Transport) {
    this.#url = url
    this.#capability = capability
    this.#transport = transport
    const heldPolls = "location" in globalThis ? HELD_POLLS_IN_BROWSERS : HELD_POLLS_ELSEWHERE
    const entropy = crypto.getRandomValues(new Uint32Array(8))
    this.#engine = new Class(this, forEngine(capability), transport.openSocket !== undefined, heldPolls, entropy)
    for (const name of PROBE_EVENTS) globalThis.addEventListener?.(name, this.#probe)
    this.run(() => {})
  }

  get isClosed(): boolean {
    return this.#engine === undefined
  }

  /** @internal Does something to the engine, and then whatever it wants done. */
  run<T>(action: (engine: Engine) => T): T {
    const engine = this.#engine
    if (!engine) throw closed("client")
    this.#isBusy = true
    try {
      const result = refusable(() => action(engine))
      engine.pump()
      return result
    } finally {
      this.#isBusy = false
    }
  }

  /** @internal Starts a job. `create` is given its branch capability as the engine takes it, and returns its id. */
  start(job: Job, create: (engine: Engine, branch: string | boolean) => number): number {
    return this.run((engine) => {
      const id = create(engine, forEngine(job.branchCapability))
      this.#jobs.set(id, job)
      return id
    })
  }

  cancel(id: number): void {
    this.#jobs.delete(id)
    this.#report((engine) => engine.cancel(id))
  }

  close(): void {
    this.#report((engine) => engine.close())
    this.#engine?.free()
    this.#engine = undefined
    for (const name of PROBE_EVENTS) globalThis.removeEventListener?.(name, this.#probe)
  }

  // From here to the private methods is the engine's `Host`.

  askCapability(job: number | undefined): void {
    const source = job === undefined ? this.#capability : this.#jobs.get(job)?.branchCapability
    void Promise.resolve()
      .then(() => ask(source))
      .catch(askFailure)
      .then((answer) => this.#report((engine) => engine.handleCapability(job, answer)))
  }

  openSocket(id: number, path: string): void {
    const events = {
      open: () => this.#report((engine) => engine.handleSocketOpen(id)),
      close: () => this.#report((engine) => engine.handleSocketClosed(id)),
      message: (text: string) => this.#receive(text, (engine, parsed) => engine.handleMessage(id, parsed, text.length)),
    }
    try {
      this.#socket = this.#transport.openSocket?.(this.#url.replace(/^http/, "ws") + path, events)
    } catch {
      events.close()
    }
  }

  send(text: string): void {
    try {
      this.#socket?.send(text)
    } catch {
      // A socket that cannot send is closing, and the engine will hear of that or time out.
    }
  }

  closeSocket(): void {
    try {
      this.#socket?.close()
    } catch {
      // The engine no longer listens to it.
    }
    this.#socket = undefined
  }

  fetch(id: number, method: string, path: string, capability: string, branch?: string, body?: string): void {
    const controller = new AbortController()
    const headers = { authorization: `Bearer ${capability}`, ...(branch !== undefined && { "wakeline-branch-capability": branch }) }
    const exchange = async (): Promise<[Response, string]> => {
      const response = await this.#transport.fetch(this.#url + path, { method, headers, body, signal: controller.signal })
      return [response, await response.text()]
    }
    const answered = ([{ status, headers }, text]: [Response, string]): void => {
      const retryAfter = Number(/^\d{1,9}$/.exec(headers.get("retry-after") ?? "")?.[0]) || undefined
      this.#receive(text, (engine, parsed) => engine.handleResponse(id, status, retryAfter, parsed, text.length))
    }
    this.#fetches.set(id, controller)
    void exchange()
      .finally(() => this.#fetches.delete(id))
      .then(answered, () => this.#report((engine) => engine.handleNoResponse(id)))
  }

  abortFetch(id: number): void {
    this.#fetches.get(id)?.abort()
  }

  setTimer(delayMs: number | undefined): void {
    clearTimeout(this.#timer)
    if (delayMs === undefined) return
    this.#timer = setTimeout(() => this.#report((engine) => engine.handleTimer()), Math.min(delayMs, LONGEST_TIMER_MS))
  }

  setStatus(status: Status): void {
    this.status.set(status)
  }

  answered(id: number, result: unknown): void {
    this.#jobs.get(id)?.answered?.(result, this.#text)
    this.#jobs.delete(id)
  }

  entries(id: number, message: { entries: Entry[] }, skip: number): void {
    this.#jobs.get(id)?.entries?.(message.entries, skip, this.#text)
  }

  caughtUp(id: number): void {
    this.#jobs.get(id)?.caughtUp?.()
  }

  interrupted(id: number, { runId, error }: RunRefusal): void {
    this.#jobs.get(id)?.interrupted?.(runId, new WakelineError(error))
  }

  forgotten(id: number, runId: string): void {
    this.#jobs.get(id)?.forgotten?.(runId)
  }

  finished(id: number): void {
    this.#jobs.get(id)?.finished?.()
  }

  acknowledged(id: number, entries: number): void {
    this.#jobs.get(id)?.acknowledged?.(entries)
  }

  failed(id: number, error: ErrorFields): void {
    this.#jobs.get(id)?.failed(new WakelineError(error))
    this.#jobs.delete(id)
  }

  readonly #probe = ({ type }: Event): void => {
    if (type !== "visibilitychange" || !document.hidden) this.#report((engine) => engine.probe())
  }

  #receive(text: string, action: (engine: Engine, parsed: unknown) => void): void {
    if (this.#isBusy) return queueMicrotask(() => this.#receive(text, action))
    this.#text = text
    this.#report((engine) => action(engine, parse(text)))
    this.#text = ""
  }

  /** Like `run`, for events: they may come after the client is closed, or from a transport that the engine is calling. */
  #report(action: (engine: Engine) => void): void {
    if (this.#isBusy) queueMicrotask(() => this.#report(action))
    else if (this.#engine) this.run(action)
  }
}

export async function ask(source: CapabilitySource | undefined): Promise<string> {
  const capability = typeof source === "function" ? await source() : source
  if (typeof capability === "string") return capability
  throw new WakelineError({ code: "invalid_request", message: "the capability function must return a string" })
}

/** A function that throws is asked again, since it may be offline too, unless what it throws is a refusal. */
function askFailure(thrown: unknown): ErrorFields {
  if (WakelineError.is(thrown)) return { ...thrown, message: thrown.message }
  return { code: "transport_failed", message: `the capability function failed: ${String(thrown)}` }
}

function forEngine(source: CapabilitySource | undefined): string | boolean {
  return typeof source === "string" ? source : source !== undefined
}

export function parse(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}
