// The wasm, instantiated once, by the first client that needs it.

import { columns } from "./entries.js"
import { type Engine, createBindings } from "./generated/client.js"

/** Where to get the wasm, or the wasm itself. */
export type WasmSource = string | URL | Response | BufferSource | WebAssembly.Module

let instance: Promise<typeof Engine> | undefined

/** @internal */
export function instantiate(source: () => WasmSource | Promise<WasmSource>): Promise<typeof Engine> {
  const create = async (): Promise<typeof Engine> => {
    const bindings = createBindings({ columns })
    await bindings({ module_or_path: await source() })
    return bindings.Engine
  }
  // A download that failed is tried again by the next client.
  return (instance ??= create().catch((error: unknown) => {
    instance = undefined
    throw error
  }))
}
