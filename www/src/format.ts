// Numbers, times and statuses, as people read them.

const NUMBER = new Intl.NumberFormat("en")
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" })
const AGES = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000]] as const
const TONES = new Map([["running", "active"], ["succeeded", "good"], ["failed", "bad"], ["stalled", "warning"]])

export function count(number: number, one: string, many: string): string {
  return `${NUMBER.format(number)} ${number === 1 ? one : many}`
}

export function clock(atMs: number): string {
  return CLOCK.format(atMs)
}

export function age(ms: number): string {
  const unit = AGES.find(([, size]) => ms >= size)
  return unit ? `${Math.floor(ms / unit[1])} ${unit[0]} ago` : "just now"
}

/** The `data-tone` that colours a run's status. Producers choose their own words, and unknown ones stay grey. */
export function tone(status: string | undefined): string {
  return TONES.get(status ?? "") ?? "plain"
}
