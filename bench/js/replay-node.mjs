// Replays a run in this process, which loads only the one client, and prints the times and its peak memory.

import { replay } from "./replay.mjs"
import { clientSpecifier, job, peakBytes } from "./support.mjs"

if (!job.websocket) delete globalThis.WebSocket
// Node loads its `fetch` on first use. That is the runtime's start-up, so no client is charged for it.
await fetch("data:,")

const times = await replay(await import(`./readers/${job.system}.mjs`), await import(clientSpecifier), job)
console.log(JSON.stringify({ ...times, peakBytes: peakBytes(process.pid) }))
