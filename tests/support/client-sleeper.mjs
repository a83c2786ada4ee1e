// Follows a run on short-lived capabilities, and prints each `seq`. Arguments: URL, run, transport, lifetime.

import { connect, createTransport } from "wakeline"
import { mint } from "wakeline/server"
import { WebSocket } from "ws"

const [url, runId, kind, ttlMs] = process.argv.slice(2)
const client = await connect({
  url,
  capability: () => mint({ access: "read", runId, ttlMs: Number(ttlMs) }).capability,
  transport: kind === "websocket" ? createTransport({ WebSocket }) : "polling",
})
for await (const { seq } of client.subscribe({ scope: { runId } })) console.log(String(seq))
