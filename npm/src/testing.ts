// `wakeline/testing`: a transport that misbehaves on purpose, to test how an application copes.

import { type Socket, type SocketEvents, type Transport, createTransport } from "./transport.js"

/** Each but `delayMs` is a chance from 0 to 1, drawn for every frame and every HTTP exchange. */
export interface Faults {
  /** A frame vanishes, which its subscription reports as `gap` at the next. An HTTP answer is lost, and is asked for again. */
  drop?: number
  /** A frame arrives twice; an HTTP request is sent twice. */
  repeat?: number
  /** The connection breaks before a frame or an answer arrives. */
  cut?: number
  /** Everything arrives up to this much later, still in order. */
  delayMs?: number
}

export interface FaultyTransportOptions extends Faults {
  /** The same seed draws the same chances. */
  seed?: number
  /** What really carries the bytes. The default is the client's own. */
  transport?: Transport
}

export interface FaultyTransport extends Transport {
  /** May be changed at any time. */
  faults: Faults
  /** While true, every connection and request fails. */
  offline: boolean
  /** How often each fault has struck. */
  readonly counts: Record<"drop" | "repeat" | "cut", number>
  /** Breaks every open socket and request now. */
  cut(): void
}

export function faultyTransport({ seed = 1, transport = createTransport(), ...faults }: FaultyTransportOptions = {}): FaultyTransport {
  const breakers = new Set<() => void>()
  let state = seed
  const random = (): number => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32
  const strikes = (fault: keyof FaultyTransport["counts"]): boolean => random() < (faulty.faults[fault] ?? 0) && ++faulty.counts[fault] > 0
  const delay = async (): Promise<void> => {
    const { delayMs } = faulty.faults
    if (delayMs) await new Promise((resolve) => setTimeout(resolve, random() * delayMs))
  }

  async function fetch(url: string, init: RequestInit): Promise<Response> {
    const controller = new AbortController()
    const breaker = (): void => controller.abort()
    const send = async (): Promise<Response> => {
      const response = await transport.fetch(url, { ...init, signal: controller.signal })
      return new Response(await response.text(), response)
    }
    init.signal?.addEventListener("abort", breaker)
    breakers.add(breaker)
    try {
      if (faulty.offline) throw new TypeError("offline")
      if (strikes("repeat")) await send()
      const response = await send()
      await delay()
      if (strikes("drop") || strikes("cut")) throw new TypeError("the answer was lost")
      return response
    } finally {
      breakers.delete(breaker)
    }
  }

  const faultySocket = (open: NonNullable<Transport["openSocket"]>) => (url: string, events: SocketEvents): Socket => {
    if (faulty.offline) throw new TypeError("offline")
    let arrivals = Promise.resolve()
    const breaker = (): void => {
      if (!breakers.delete(breaker)) return
      socket.close()
      events.close()
    }
    const arrive = (text: string): void => {
      const type = /^{"type":"(frame|reply)"/.exec(text)?.[1]
      if (faulty.offline || (type && strikes("cut"))) breaker()
      if (!breakers.has(breaker) || (type === "frame" && strikes("drop"))) return
      events.message(text)
      if (type === "frame" && strikes("repeat")) events.message(text)
    }
    const inOrder = (action: () => void): void => {
      const delayed = delay()
      arrivals = arrivals.then(() => delayed).then(action)
    }
    const socket = open(url, { open: events.open, message: (text) => inOrder(() => arrive(text)), close: () => inOrder(breaker) })
    breakers.add(breaker)
    return { send: (text) => (faulty.offline ? breaker() : socket.send(text)), close: breaker }
  }

  const faulty: FaultyTransport = {
    faults,
    offline: false,
    counts: { drop: 0, repeat: 0, cut: 0 },
    cut: () => breakers.forEach((breaker) => breaker()),
    fetch,
    ...(transport.openSocket && { openSocket: faultySocket(transport.openSocket) }),
  }
  return faulty
}
