// The client: a typed method for each route, over one connection that mends itself.

import { type BranchOptions, type CallOptions, type RawOptions, call, post } from "./calls.js"
import { type CapabilitySource, Driver, ask, parse } from "./driver.js"
import type { Page } from "./entries.js"
import { WakelineError, closed, invalid } from "./errors.js"
import type { Engine } from "./generated/client.js"
import type * as wire from "./generated/wire.js"
import { History } from "./history.js"
import { checkFields, checkString, checkSubject } from "./options.js"
import { Producer, type ProducerOptions } from "./producer.js"
import { Runs } from "./runs.js"
import { type SubscribeOptions, Subscription } from "./subscription.js"
import { type Transport, createTransport } from "./transport.js"
import type { Watchable } from "./watchable.js"

export interface ConnectOptions {
  /** The server, such as `https://journal.example.com`. In a page it may be relative. */
  url: string | URL
  capability: CapabilitySource
  /** Replaces WebSocket and `fetch`. `"polling"` never opens a socket. */
  transport?: Transport | "polling"
}

export type AppendOptions = Omit<wire.AppendParams, "runId"> & CallOptions
export type ReadRunOptions = Omit<wire.ReadRunParams, "runId"> & RawOptions & BranchOptions & CallOptions
export type ReadOptions = Omit<wire.ReadBody, "protocolVersion" | "branchCapability"> & RawOptions & BranchOptions & CallOptions
export type EventsOptions = Pick<wire.ReadRunParams, "afterSeq" | "generation" | "atMs" | "types">

export class Client extends History {
  /** Whether the client is online, and if not, why. */
  readonly status: Watchable<wire.Status>
  readonly runs: Runs

  /** @internal */
  protected readonly driver: Driver
  readonly #options: { url: string; capability: CapabilitySource; transport: Transport }
  readonly #subscriptions = new Set<{ abandon(): void }>()
  readonly #closing = new AbortController()
  #lastProgress: wire.Progress | undefined

  /** @internal */
  constructor(Class: typeof Engine, options: ConnectOptions) {
    super()
    checkFields(options, ["url", "capability", "transport"])
    const { capability, transport = createTransport() } = options
    if (typeof capability !== "string" && typeof capability !== "function") {
      throw invalid("expected a string, or a function that returns one", "capability")
    }
    if (transport !== "polling" && typeof transport?.fetch !== "function") {
      throw invalid('expected "polling", or a transport such as createTransport() makes', "transport")
    }
    const url = baseUrl(options.url)
    this.#options = { url, capability, transport: transport === "polling" ? createTransport({ WebSocket: null }) : transport }
    this.driver = new Driver(Class, url, capability, this.#options.transport)
    this.status = this.driver.status
    this.runs = new Runs(this.driver)
  }

  /** Replays a run, or every run under a prefix, and then follows it. */
  subscribe<Payload = unknown>(options: SubscribeOptions<Payload>): Subscription<Payload> {
    return new Subscription(this.driver, options, this.#subscriptions)
  }

  /** The furthest that any subscription has delivered, and applied, in each run. */
  progress(): wire.Progress {
    return this.#lastProgress ?? this.driver.run((engine) => engine.progress() as wire.Progress)
  }

  /** Appends atomically, and resolves once that is on disk. It is written once, however often it has to be sent. */
  append(runId: string, entries: wire.NewEntry | readonly wire.NewEntry[], options: AppendOptions = {}): Promise<wire.Appended> {
    return call(this.driver, "append", { ...options, runId }, entries)
  }

  /** For a stream of entries: batches them, and keeps their order. */
  producer(runId: string, options: ProducerOptions = {}): Producer {
    return new Producer(this.driver, runId, options)
  }

  /** One page of one run. */
  readRun<Payload = unknown>(runId: string, options: ReadRunOptions = {}): Promise<Page<Payload>> {
    return call(this.driver, "readRun", { ...options, runId })
  }

  /** One page of any scope. */
  read<Payload = unknown>(options: ReadOptions): Promise<Page<Payload>> {
    return post(this.driver, "read", { protocolVersion: 1, ...options })
  }

  /** Makes a capability that is no wider than this client's, and does not outlive it. */
  async mint(options: wire.MintBody & CallOptions): Promise<wire.Minted> {
    checkSubject(options)
    return post(this.driver, "mint", options)
  }

  /** Ends a capability, and all that were minted from it. */
  revoke(capabilityId: string, options: CallOptions = {}): Promise<wire.Revoked> {
    return call(this.driver, "revoke", { ...options, capabilityId })
  }

  /** What this client's capability opens, and the server's limits. */
  info(options: CallOptions = {}): Promise<wire.Info> {
    return call(this.driver, "info", options)
  }

  /** Puts the capability in an HttpOnly cookie. It is tried once: a browser reports a forbidden origin as a lost transport. */
  async cookie(options: CallOptions = {}): Promise<wire.CookieSet> {
    const signal = AbortSignal.any([this.#closing.signal, ...(options.signal ? [options.signal] : [])])
    signal.throwIfAborted()
    const { url, capability, transport } = this.#options
    const headers = { authorization: `Bearer ${await ask(capability)}` }
    const init = { method: "POST", credentials: "include", headers, signal } as const
    const text = await transport.fetch(`${url}/v1/cookie`, init).then((response) => response.text()).catch((cause: unknown) => {
      signal.throwIfAborted()
      const message = "the server cannot be reached, or this origin is not among its cookie_origins"
      throw new WakelineError({ code: "transport_failed", message }, { cause })
    })
    const answer = parse(text) as Partial<wire.CookieSet & { error: wire.ErrorFields }> | undefined
    if (typeof answer?.cookie === "string") return { cookie: answer.cookie }
    throw new WakelineError(answer?.error ?? { code: "decode_failed", message: "the answer is not in Wakeline's format" })
  }

  /** Sets the cookie, and returns the URL from which an `EventSource` follows the run. */
  async eventsUrl(runId: string, { signal, ...options }: EventsOptions & CallOptions = {}): Promise<string> {
    checkString(runId, "runId")
    checkFields(options, ["afterSeq", "generation", "atMs", "types"])
    const params = Object.entries({ ...options, ...(await this.cookie({ signal })) }).filter(([, value]) => value !== undefined)
    const query = new URLSearchParams(params.map(([name, value]) => [name, String(value)]))
    return `${this.#options.url}/v1/runs/${encodeURIComponent(runId)}/events?${query}`
  }

  /** Ends every subscription, rejects what is unanswered with `closed`, and lets Node exit. Flush producers first. */
  close(): void {
    for (const subscription of this.#subscriptions) subscription.abandon()
    this.#lastProgress = this.progress()
    this.#closing.abort(closed("client"))
    this.driver.close()
  }
}

function baseUrl(given: string | URL): string {
  const page = globalThis.location?.href
  const url = given && URL.canParse(given, page) ? new URL(given, page) : undefined
  if (!url || !/^https?:$/.test(url.protocol)) throw invalid("expected a URL such as http://127.0.0.1:7420", "url")
  return url.origin + url.pathname.replace(/\/+$/, "")
}
