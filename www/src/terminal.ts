// What a terminal would leave on one line of the screen, without its colours.

/* oxlint-disable no-control-regex */
const ANY_CONTROL = /[\0-\x08\x0b-\x1f\x7f]/
/** A control sequence, a command such as a title or a link, any other escape, or a lone control. Each may be cut short. */
const CONTROL = /(\x1b\[[0-?]*[ -/]*[@-~]?|\x1b\][^\x07\x1b]*|\x1b[ -/]*[0-~]?|[\0-\x08\x0b-\x1f\x7f])/

export function screenText(written: string): string {
  if (!ANY_CONTROL.test(written)) return written
  let line = ""
  let column = 0
  written.split(CONTROL).forEach((part, index) => {
    if (index % 2 === 0) {
      line = column >= line.length ? line.padEnd(column) + part : line.slice(0, column) + part + line.slice(column + part.length)
      column += part.length
    } else if (part === "\r" || part === "\x1b[G" || part === "\x1b[0G" || part === "\x1b[1G") column = 0
    else if (part === "\b") column = Math.max(column - 1, 0)
    else if (part === "\x1b[K" || part === "\x1b[0K") line = line.slice(0, column)
    else if (part === "\x1b[2K") line = ""
  })
  return line
}

/** The end of a line that was redrawn many times, in about `length` characters; or all of it, if it has no such end. */
export function lastRedraws(written: string, length: number): string {
  const start = written.length > length ? written.indexOf("\r", written.length - length) : -1
  return start > 0 && screenText(written.slice(start)) !== "" ? written.slice(start) : written
}
