// Is type-checked against the installed package, and never run.

import { type Client, type Cursor, type Entry, type RunInfo, type Status, WakelineError, connect, createTransport } from "wakeline"
import { type Minted, mint } from "wakeline/server"
import { connect as connectSlim } from "wakeline/slim"
import { faultyTransport } from "wakeline/testing"

const { capability }: Minted = mint({ access: "write", ttlMs: 1000, prefix: "user/" })
const transport = faultyTransport({ cut: 0.1, transport: createTransport({ WebSocket }) })
const client: Client = await connect({ url: "/", capability: async () => capability, transport })
export const slim: Client = await connectSlim({ url: "/", capability, wasm: fetch("/wakeline.wasm") })

const subscription = client.subscribe<{ text: string }>({ scope: { runId: "r" }, types: ["a.*"], signal: AbortSignal.abort() })
for await (const entry of subscription) entry.payload.text.toUpperCase()
for await (const batch of subscription.batches()) batch satisfies Entry<{ text: string }>[]
const cursors: Cursor[] = subscription.progress().applied
await client.subscribe({ scope: { prefix: "" }, cursors, apply: async (entry) => entry.seq.toFixed() }).finished

await client.producer("r", { bufferBytes: 1 }).write({ eventType: "log" })
await client.read({ scope: { prefix: "" }, cursors: (await client.readRun("r", { raw: true })).cursors })
await client.revoke((await client.mint({ access: "read", ttlMs: 1 })).capabilityId)
client.status.watch((status: Status) => status.state === "online")
client.runs.watch({ order: "newest" }).current.runs satisfies readonly RunInfo[]
await client.append("r", [{ eventType: "log", payload: 1 }], { expectedSeq: -1 }).catch((error: unknown) => {
  if (WakelineError.is(error, "sequence_conflict")) error.headSeq?.toFixed()
})

const view = { runId: "r", projection: "view", projectionVersion: 1 }
const holder = client.producer("r", { lease: { ttlMs: 1000, takeover: true } })
await client.putSnapshot({ ...view, seq: 0, state: { count: 1 }, fence: holder.fence })
await holder.close({ status: "succeeded" })
client.subscribe({
  scope: { runId: "r" },
  last: 10,
  onResync: async ({ checkpointSeq }) => (await client.snapshot<{ count: number }>({ ...view, atLeastSeq: checkpointSeq })).cursor,
  onRewind: ({ afterSeq }) => void cursors.splice(afterSeq),
})

// @ts-expect-error There is no such ending.
await client.closeRun("r", { status: "done" })
// @ts-expect-error A subscription has a scope.
client.subscribe({})
// @ts-expect-error An entry has a type.
await client.append("r", { payload: 1 })
// @ts-expect-error There is no such access.
mint({ access: "admin", ttlMs: 1 })
// @ts-expect-error There is no such code.
WakelineError.is(null, "oops")
// @ts-expect-error The slim client has no wasm of its own.
await connectSlim({ url: "/", capability })
