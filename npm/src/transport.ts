// How bytes reach the server. A transport decides nothing: retries, deadlines and fallback are the engine's.

export interface Transport {
  /** Without this, the client polls. */
  openSocket?: (url: string, events: SocketEvents) => Socket
  fetch: (url: string, init: RequestInit) => Promise<Response>
}

export interface SocketEvents {
  open(): void
  message(text: string): void
  /** The socket failed or was closed. */
  close(): void
}

export interface Socket {
  send(text: string): void
  close(): void
}

export interface TransportOptions {
  /** A standard WebSocket class, such as the `ws` package's; `null` for none. The default is the global one, if any. */
  WebSocket?: (new (url: string) => unknown) | null
  fetch?: Transport["fetch"]
}

/** The transport that a client has by default, perhaps with parts replaced. */
export function createTransport(options: TransportOptions = {}): Transport {
  const { WebSocket: Class = globalThis.WebSocket, fetch = (url, init) => globalThis.fetch(url, init) } = options
  if (!Class) return { fetch }
  const openSocket = (url: string, events: SocketEvents): Socket => {
    const socket = new Class(url) as WebSocket & { terminate?(): void }
    socket.addEventListener("open", () => events.open())
    socket.addEventListener("message", (event) => events.message(String(event.data)))
    socket.addEventListener("error", () => events.close())
    socket.addEventListener("close", () => events.close())
    // The `ws` package would keep Node alive for 30 s, waiting for a silent server's goodbye.
    return { send: (text) => socket.send(text), close: () => (socket.close(), socket.terminate?.()) }
  }
  return { fetch, openSocket }
}
