// Opening the built-in page in Chromium, and reading what it shows.

import assert from "node:assert/strict"
import { until } from "./server.mjs"

export const PATIENCE_MS = 60_000
/** What the browser logs while the server is away. */
export const OUTAGE = /WebSocket connection to|net::ERR_/

export function linkTo(server, run, capability = server.capability) {
  return `${server.url}/#${run === undefined ? "" : `run=${encodeURIComponent(run)}&`}capability=${capability}`
}

/** Waits for a program to print a link, and returns it. */
export function printedLink({ output }) {
  return until(() => /http:\S+#\S+(?=\s)/.exec(output.stdout + output.stderr)?.[0], "a link")
}

/**
 * Opens a tab, and fails the test `t` on any exception, console error or breach of the content security policy.
 * The browser itself logs each connection that fails, which `expected` can excuse.
 */
export async function openPage(t, browser, url, { expected, ...options } = {}) {
  const page = await browser.newPage(options)
  const complaints = []
  page.setDefaultTimeout(PATIENCE_MS)
  page.on("pageerror", (error) => complaints.push(error.stack))
  page.on("console", (message) => message.type() === "error" && !expected?.test(message.text()) && complaints.push(message.text()))
  await page.addInitScript(() => addEventListener("securitypolicyviolation", (event) => console.error(event.violatedDirective)))
  t.after(async () => {
    await page.close()
    assert.deepEqual(complaints, [])
  })
  await page.goto(url)
  return page
}

export function texts(page, selector) {
  return page.evaluate((all) => Array.from(document.querySelectorAll(all), (found) => found.textContent), selector)
}

/** Waits until the elements that match have exactly these texts. */
export async function shows(page, selector, expected) {
  let shown
  const matches = async () => JSON.stringify((shown = await texts(page, selector))) === JSON.stringify(expected)
  await until(matches, selector, PATIENCE_MS).catch((error) => {
    assert.deepEqual(shown, expected)
    throw error
  })
}

export const numbered = (from, to) => Array.from({ length: to - from }, (_, index) => `line ${from + index}`)
export const output = (payload, meta) => ({ eventType: "exec.stdout", payload, meta })
export const status = (word) => ({ eventType: "control.status", payload: { status: word } })
