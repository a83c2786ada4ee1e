// `wakeline`: the client, with its wasm inline, so that it needs no bundler settings.

import { fromBase64 } from "./base64.js"
import { Client, type ConnectOptions } from "./client.js"
import { wasm } from "./generated/client-inline.js"
import { instantiate } from "./instance.js"

export * from "./public.js"

/** Makes a client. It resolves without waiting for the server: the client connects, and reconnects, by itself. */
export async function connect(options: ConnectOptions): Promise<Client> {
  return new Client(await instantiate(() => fromBase64(wasm)), options)
}
