// `wakeline/slim`: the client without its wasm, which is the package's file `wakeline/wakeline.wasm`.

import { Client, type ConnectOptions } from "./client.js"
import { invalid } from "./errors.js"
import { type WasmSource, instantiate } from "./instance.js"

export * from "./public.js"
export type { WasmSource }

export interface SlimConnectOptions extends ConnectOptions {
  /** The wasm's URL, bytes or compiled module. */
  wasm: WasmSource | Promise<WasmSource>
}

/** Makes a client. It resolves without waiting for the server: the client connects, and reconnects, by itself. */
export async function connect({ wasm, ...options }: SlimConnectOptions): Promise<Client> {
  if (!wasm) throw invalid("give the URL, bytes or module of wakeline/wakeline.wasm", "wasm")
  return new Client(await instantiate(() => wasm), options)
}
