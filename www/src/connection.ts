// The connection's state, in the masthead.

import type { ConnectionState, Status } from "wakeline/slim"

const LOOKS: Record<ConnectionState, [label: string, tone: string]> = {
  connecting: ["Connecting…", "plain"],
  online: ["Connected", "good"],
  reconnecting: ["Reconnecting…", "warning"],
  refused: ["No access", "bad"],
  closed: ["Disconnected", "plain"],
}

export function showConnection(status: Status | undefined): void {
  const shown = document.getElementById("connection")!
  const [label, tone] = status ? LOOKS[status.state] : ["", "plain"]
  shown.textContent = status?.transport === "polling" ? `${label} (polling)` : label
  shown.title = status?.error?.message ?? ""
  shown.dataset.tone = tone
}
