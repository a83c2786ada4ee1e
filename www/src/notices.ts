// What the page says when it has no run to show, or something has happened to the one that it shows.

import { WakelineError } from "wakeline/slim"
import { button, element } from "./dom.js"
import { clock, count } from "./format.js"
import { formatLink, parseLink, parsePasted } from "./link.js"
import type { Change } from "./run.js"

export function notice(title: string, ...children: Node[]): HTMLElement {
  return element("section", { class: "notice" }, element("h1", {}, title), ...children)
}

export function chooseRun(): HTMLElement {
  const example = command("wakeline exec build -- cargo build")
  return notice("Choose a run", element("p", {}, "Pick one from the list, or stream a command into a new one:"), example)
}

export function noCapability(): HTMLElement {
  return signIn("Open a link to watch a run", "This address has no capability, which is the key that opens runs.")
}

export function noRun(): HTMLElement {
  return signIn("This link names no run", "Its capability cannot list runs, so the link has to name one.")
}

/** For a failure that ends the whole connection. */
export function failure(error: unknown): HTMLElement {
  if (WakelineError.is(error, "unauthorized")) {
    // The server does not tell these apart, so that a refusal reveals nothing.
    const why = "It has expired, was revoked, was not copied whole, or belongs to another server. Ask its sender for a new one."
    return signIn("This link does not work", why)
  }
  return notice("Something went wrong", element("p", {}, describe(error)), button("Try again", () => location.reload()))
}

export function runProblem(error: unknown): string {
  if (WakelineError.is(error, "unauthorized")) return "This link's capability does not open this run. Ask for a link to it."
  return `This run cannot be followed: ${describe(error)}`
}

export function runChange(change: Change): string {
  const when = `At ${clock(Date.now())}`
  switch (change.kind) {
    case "rewound":
      if (change.kept === 0) return `${when} this run was rewound to its start. All that was shown has been taken back.`
      return `${when} this run was rewound to ${count(change.kept, "entry", "entries")}. What came after has been taken back.`
    case "restored":
      return `${when} the server no longer had the history that was shown, perhaps after a restore from a backup. This is what it has now.`
    case "deleted":
      return `${when} this run was deleted. Anything that appears below is a new run with the same id.`
    case "compacted":
      return `${when} this page needed entries that had been compacted away, so it opened the run again at its end.`
  }
}

function signIn(title: string, why: string): HTMLElement {
  const input = element("input", { id: "pasted", required: "", autocomplete: "off", autocapitalize: "off", spellcheck: "false" })
  const label = element("label", { for: "pasted" }, "Paste a link or a capability")
  const form = element("form", {}, label, input, element("button", {}, "Open"))
  input.addEventListener("input", () => input.setCustomValidity(""))
  form.addEventListener("submit", (event) => {
    event.preventDefault()
    const current = parseLink(location.hash)
    const { run = current.run, capability } = parsePasted(input.value)
    if (!capability) input.setCustomValidity("There is no capability in this.")
    else if (capability === current.capability && run === current.run) input.setCustomValidity("This is the one that did not work.")
    else location.hash = formatLink({ run, capability })
    input.reportValidity()
  })
  const hint = element("p", {}, "If the server is yours, this prints a capability when run in its folder:")
  return notice(title, element("p", {}, why), form, hint, command("wakeline mint --access read"))
}

function command(text: string): HTMLElement {
  return element("pre", {}, element("code", {}, text))
}

function describe(error: unknown): string {
  return WakelineError.is(error) ? `${error.message} (${error.code})` : String(error)
}
