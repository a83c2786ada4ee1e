// Where a run stands: live, stalled or closed. The timeline and the run list say it in the same words.

import { tone } from "./format.js"

export interface Standing {
  closed: boolean
  status?: string
  health?: string
}

export function isStalled({ closed, health }: Standing): boolean {
  return !closed && health === "stalled"
}

export function describeStanding(standing: Standing): { label: string; tone: string } {
  const { closed, status } = standing
  // The status of a stalled run is only what its producer last said.
  if (isStalled(standing)) return { label: "stalled", tone: "warning" }
  return { label: [closed ? "closed" : "live", status].filter(Boolean).join(" · "), tone: closed ? tone(status) : "active" }
}
