// The page amid very many entries and very large ones: it keeps a bounded part, and the reader can reach the rest.

import assert from "node:assert/strict"
import { after, test } from "node:test"
import { launchBrowser } from "./support/browser.mjs"
import { PATIENCE_MS, linkTo, numbered, openPage, output, shows, texts } from "./support/page.mjs"
import { startServer, until } from "./support/server.mjs"

const MIB = 1 << 20
const SPAN = 6000
const browser = await launchBrowser({ after })

async function appendLines(server, from, to) {
  for (let at = from; at < to; at += 10_000) {
    await server.append("long", numbered(at, Math.min(at + 10_000, to)).map((line) => output(line)))
  }
}

/** The text of the row in the middle of the timeline. */
function reading(page) {
  return page.evaluate(() => document.elementFromPoint(innerWidth * 0.6, innerHeight / 2).closest(".row")?.textContent)
}

function reachesEnd(page) {
  const isAtEnd = (box) => box.scrollHeight - box.clientHeight - box.scrollTop < 2
  return until(() => page.getByRole("log").evaluate(isAtEnd), "the end", PATIENCE_MS)
}

/** Pages once, and returns the number of the first line, having checked that the rest follow it. */
async function turnPage(page, side) {
  const [before] = await texts(page, `.pager.${side} span`)
  const control = page.getByRole("button", { name: `Show ${side}` })
  await control.scrollIntoViewIfNeeded()
  const place = await reading(page)
  await control.press("Enter")
  await until(async () => (await texts(page, `.pager.${side} span`))[0] !== before, "another page", PATIENCE_MS)
  assert.equal(await reading(page), place)
  const lines = await texts(page, ".row")
  const first = Number(lines[0].split(" ")[1])
  assert.deepEqual(lines, numbered(first, first + SPAN))
  return first
}

/** What JavaScript holds, with the strings and buffers that live outside its heap. */
async function heldBytes(devtools) {
  await devtools.send("HeapProfiler.collectGarbage")
  const { usedSize, backingStorageSize, embedderHeapUsedSize } = await devtools.send("Runtime.getHeapUsage")
  return usedSize + backingStorageSize + embedderHeapUsedSize
}

test("the timeline sticks to the tail, and leaves a reader who scrolled up in peace", async (t) => {
  const server = await startServer(t)
  const page = await openPage(t, browser, linkTo(server, "long"))
  await appendLines(server, 0, 500)
  await shows(page, ".length", ["500 entries"])
  await reachesEnd(page)

  await page.keyboard.press("Home")
  await until(() => page.getByRole("log").evaluate((box) => box.scrollTop === 0))
  const place = await reading(page)
  await appendLines(server, 500, 9000)
  await shows(page, ".length", ["9,000 entries"])
  assert.equal(await reading(page), place)

  await page.getByRole("button", { name: "Jump to latest" }).click()
  await appendLines(server, 9000, 9010)
  await shows(page, ".row", numbered(9010 - SPAN, 9010))
  await reachesEnd(page)
  await turnPage(page, "earlier")
  assert.equal(await turnPage(page, "earlier"), 0)
})

test("of 500,000 entries the last are shown, and the reader pages back and forth without losing the place", async (t) => {
  const server = await startServer(t)
  await appendLines(server, 0, 500_000)
  const page = await openPage(t, browser, linkTo(server, "long"))
  await shows(page, ".length, .earlier span", ["500,000 entries", "494,000 earlier entries are not shown"])
  await shows(page, ".row", numbered(500_000 - SPAN, 500_000))
  const held = await heldBytes(await page.context().newCDPSession(page))
  assert.ok(held < 64 * MIB, `the page holds ${held} bytes`)

  assert.ok((await turnPage(page, "earlier")) < 500_000 - SPAN)
  assert.equal(await turnPage(page, "later"), 500_000 - SPAN)
  const place = await reading(page)
  await appendLines(server, 500_000, 500_100)
  await shows(page, ".row", numbered(500_100 - SPAN, 500_100))
  assert.equal(await reading(page), place)
})

test("opening a long run downloads only its end", async (t) => {
  const server = await startServer(t)
  await appendLines(server, 0, 50_000)
  const page = await openPage(t, browser, "about:blank")
  const seqs = []
  const note = (text) => seqs.push(...Array.from(String(text).matchAll(/"line (\d+)"/g), ([, seq]) => Number(seq)))
  page.on("websocket", (socket) => socket.on("framereceived", ({ payload }) => note(payload)))
  page.on("response", (response) => response.text().then(note, () => {}))
  await page.goto(linkTo(server, "long"))
  await shows(page, ".row", numbered(50_000 - SPAN, 50_000))
  await until(() => seqs.length >= SPAN)
  assert.equal(Math.min(...seqs), 50_000 - SPAN)
})

test("memory stays bounded amid 1 MiB entries, and a page that was paused catches up", async (t) => {
  const server = await startServer(t)
  const page = await openPage(t, browser, linkTo(server, "huge"))
  const devtools = await page.context().newCDPSession(page)
  const filler = "x".repeat(MIB - 100)
  const appendHuge = async (from, to) => {
    for (const line of numbered(from, to)) await server.append("huge", `[{"eventType":"exec.stdout","payload":"${line} ${filler}"}]`)
  }
  const staysBounded = async (entries) => {
    const isThere = async () => {
      const [shown] = await texts(page, ".length")
      const held = await heldBytes(devtools)
      assert.ok(held < 64 * MIB, `the page holds ${held} bytes at ${shown}`)
      return shown === `${entries} entries`
    }
    await until(isThere, `${entries} entries`, PATIENCE_MS)
  }
  await page.getByText("Nothing has been written").waitFor()
  await appendHuge(0, 120)
  await staysBounded(120)

  await devtools.send("Debugger.enable")
  const paused = new Promise((resolve) => devtools.once("Debugger.paused", resolve))
  const stopped = devtools.send("Runtime.evaluate", { expression: "debugger" })
  await paused
  await appendHuge(120, 300)
  await devtools.send("Debugger.resume")
  await stopped
  await devtools.send("Debugger.disable")
  await staysBounded(300)

  const rows = await texts(page, ".row")
  assert.deepEqual(rows.map((row) => /^line \d+/.exec(row)[0]), numbered(0, 300))
  assert.ok(rows.every((row) => row.length < 5000 && row.endsWith("more characters")))
})
