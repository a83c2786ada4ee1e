// `wakeline/server`: mints capabilities on a backend that holds the server's secret, without calling the server.

import { fromBase64 } from "./base64.js"
import { invalid, refusable } from "./errors.js"
import { wasm } from "./generated/mint-inline.js"
import { createBindings } from "./generated/mint.js"
import type { MintBody, Minted } from "./generated/wire.js"
import { checkFields, checkString, checkSubject } from "./options.js"

export { WakelineError } from "./errors.js"
export type { Access, Minted } from "./generated/wire.js"

export interface MintOptions extends MintBody {
  /** At least 32 bytes. The default is `WAKELINE_SECRET`; for a branch, `WAKELINE_BRANCH_SECRET` if that is set. */
  secret?: string
  /** The default is the variable that goes with the secret's, `WAKELINE_KEY_ID` or `WAKELINE_BRANCH_KEY_ID`, or `default`. */
  keyId?: string
  /** The default is `default`. */
  workspace?: string
}

const TEXT_FIELDS = ["secret", "keyId", "workspace", "access", "prefix", "runId", "branchId", "actor"] as const

let bindings: ReturnType<typeof createBindings> | undefined

/** Signs a capability. With no `prefix`, `runId` or `branchId`, it opens the whole workspace. */
export function mint(options: MintOptions): Minted {
  checkFields(options, [...TEXT_FIELDS, "ttlMs"])
  checkSubject(options)
  for (const name of TEXT_FIELDS) {
    if (options[name] !== undefined) checkString(options[name], name)
  }
  const environment = (globalThis as { process?: { env: Record<string, string | undefined> } }).process?.env ?? {}
  const stem = options.branchId !== undefined && environment.WAKELINE_BRANCH_SECRET ? "WAKELINE_BRANCH" : "WAKELINE"
  const { secret = environment[`${stem}_SECRET`], keyId = environment[`${stem}_KEY_ID`], workspace, ...request } = options
  if (secret === undefined) throw invalid("give a secret, or set WAKELINE_SECRET", "secret")

  if (!bindings) (bindings = createBindings()).initSync({ module: fromBase64(wasm) })
  const { mint: sign } = bindings
  return refusable(() => sign(secret, keyId, workspace, request, crypto.getRandomValues(new Uint8Array(16))) as Minted)
}
