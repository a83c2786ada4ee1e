// The capability encoding, written apart from the server's, as a backend in another language would.

import { createHmac, randomUUID } from "node:crypto"

export const SECRET = "a workspace secret for tests, long enough"
export const BRANCH_SECRET = "a branch secret for tests, just as long"

/** Gives a server the keys that `sign` uses. */
export const keyEnv = {
  WAKELINE_SECRET: SECRET,
  WAKELINE_KEY_ID: "main",
  WAKELINE_BRANCH_SECRET: BRANCH_SECRET,
  WAKELINE_BRANCH_KEY_ID: "main",
}

const FIELDS = ["kid", "workspace", "subject", "capabilityId", "access", "issuedAtMs", "expiresAtMs", "actor", "sharedBy"]

/** By default: the whole default workspace, to write, for an hour. */
export function sign({ kind = "workspace", secret = kind === "branch" ? BRANCH_SECRET : SECRET, ancestors = [], ...given } = {}) {
  const now = Date.now()
  const defaults = { kid: "main", workspace: "default", capabilityId: randomUUID(), access: "write" }
  const claims = { ...defaults, issuedAtMs: now - 60_000, expiresAtMs: now + 3_600_000, ...given }
  const values = [...FIELDS.map((field) => String(claims[field] ?? "")), ...ancestors]
  const signed = Buffer.from(`wakeline.v1.${kind}\n${values.map((value) => `${Buffer.byteLength(value)}:${value}`).join("")}`)
  return `${signed.toString("base64url")}.${createHmac("sha256", secret).update(signed).digest("base64url")}`
}

/** The claims of a capability, unverified. */
export function claimsOf(capability) {
  const signed = Buffer.from(capability.split(".")[0], "base64url")
  const values = []
  for (let at = signed.indexOf("\n") + 1; at < signed.length; ) {
    const from = signed.indexOf(":", at) + 1
    at = from + Number(signed.toString("utf8", at, from - 1))
    values.push(signed.toString("utf8", from, at))
  }
  return {
    kind: signed.toString("utf8", "wakeline.v1.".length, signed.indexOf("\n")),
    ...Object.fromEntries(FIELDS.map((field, index) => [field, values[index]])),
    ancestors: values.slice(FIELDS.length),
  }
}

/** A capability with its signed text edited and its signature kept. */
export function tamper(capability, from, to) {
  const [signed, signature] = capability.split(".")
  return `${Buffer.from(Buffer.from(signed, "base64url").toString().replace(from, to)).toString("base64url")}.${signature}`
}
