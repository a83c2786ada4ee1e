// What the page shows: the run list, each kind of entry, and links that do not work.

import assert from "node:assert/strict"
import { once } from "node:events"
import { createServer, request } from "node:http"
import { after, test } from "node:test"
import { launchBrowser } from "./support/browser.mjs"
import { linkTo, openPage, output, shows, status, texts } from "./support/page.mjs"
import { startServer } from "./support/server.mjs"

const browser = await launchBrowser({ after })
const server = await startServer({ after })
const partial = (text) => output(text, { partial: true })
const mint = (body) => server.ok("POST", "/v1/capabilities", { body: { access: "read", ttlMs: 3_600_000, ...body } })

test("the run list is live and newest first, and the keyboard and the back button move between runs", async (t) => {
  const { capability } = await mint({ prefix: "list/" })
  const page = await openPage(t, browser, linkTo(server, undefined, capability))
  await page.getByText("No runs yet").waitFor()
  await server.append("list/a", [status("running"), output("in a")])
  await server.append("unlisted", [output("hidden")])
  await shows(page, "nav .name", ["list/a"])
  await server.append("list/b & c+d#%", [output("in b")])
  await shows(page, "nav .name", ["list/b & c+d#%", "list/a"])

  await page.getByRole("link", { name: "list/a" }).focus()
  await server.append("list/a", [status("failed")])
  await page.getByRole("link", { name: /list\/a.*live · failed.*3 entries/ }).waitFor()
  await page.keyboard.press("Enter")
  await shows(page, ".row.output", ["in a"])
  await page.getByRole("link", { name: "list/b" }).click()
  await page.reload()
  await shows(page, "h1, .row", ["list/b & c+d#%", "in b"])
  await page.goBack()
  await shows(page, "h1, .row.output", ["list/a", "in a"])
})

test("a phone shows the list or the run, and nothing is wider than its screen", async (t) => {
  const run = `phone/${"long".repeat(30)}`
  await server.append(run, [status("running"), output("wide".repeat(200))])
  const page = await openPage(t, browser, linkTo(server, run), { viewport: { width: 360, height: 640 } })
  await page.getByText("widewide").waitFor()
  const overflows = (all) => all.filter((box) => box.scrollWidth > box.clientWidth).length
  assert.equal(await page.locator("html, main, .scroller").evaluateAll(overflows), 0)
  await page.getByRole("link", { name: "‹ Runs" }).click()
  await page.getByRole("link", { name: run }).click()
  await page.locator("nav").waitFor({ state: "hidden" })
})

test("entries read as they would in a terminal", async (t) => {
  const stderr = { eventType: "exec.stderr", payload: "other" }
  const redraws = Array.from({ length: 3000 }, (_, step) => `\rstep ${step}`).join("")
  const cases = [
    ["blank lines and indents stay", [output(""), output("  a\tb")], ["", "  a\tb"]],
    ["pieces join within their stream", [partial("one "), stderr, partial("two "), output("three")], ["one two three", "other"]],
    ["a carriage return overwrites", [output("12345\rab"), output("windows\r")], ["ab345", "windows"]],
    ["a progress bar is one line", [partial("10%"), partial("\r50%"), output("\r\x1b[Kok")], ["ok"]],
    ["many redraws leave the last", [output(redraws)], ["step 2999"]],
    ["colours and links go", [output("\x1b[1;32mok\x1b[0m \x1b]8;;file:///x\x1b\\here\x1b]8;;\x07\x1b(B")], ["ok here"]],
    ["an escape may be cut in two", [partial("a\x1b[3"), output("1mb")], ["ab"]],
    ["the next command starts a line", [partial("end"), status("running"), output("start")], ["end", "running ", "start"]],
    ["a huge line is clipped", [partial("x".repeat(9000)), output("y")], [`${"x".repeat(4096)} … 4,905 more characters`]],
    ["other entries show their type", [{ eventType: "note", payload: "hi" }, { eventType: "tick" }], ["note hi", "tick "]],
    ["odd shapes are JSON", [output([1]), { eventType: "control.status", payload: 7 }], ["exec.stdout [1]", "control.status 7"]],
    ["large numbers are exact", `[{"eventType":"n","payload":[12345678901234567891,1e400]}]`, ["n [12345678901234567891,1e400]"]],
  ]
  const page = await openPage(t, browser, linkTo(server))
  for (const [name, entries, rows] of cases) {
    await t.test(name, async () => {
      await page.goto(linkTo(server, name))
      await shows(page, "h1", [name])
      await page.getByText("Nothing has been written").waitFor()
      for (const entry of [entries].flat()) await server.append(name, typeof entry === "string" ? entry : [entry])
      await shows(page, ".row", rows)
    })
  }
})

test("markup stays text, in a run's id, status, output and payloads", async (t) => {
  const markup = `"><img src=x onerror=alert(1)><script>alert(2)</script>`
  await server.append(markup, [status(markup), output(markup), { eventType: "note", payload: markup }, output({ [markup]: 1 })])
  const page = await openPage(t, browser, linkTo(server, markup))
  await shows(page, ".row", [`${markup} `, markup, `note ${markup}`, `exec.stdout ${JSON.stringify({ [markup]: 1 })}`])
  await shows(page, "nav [aria-current] .name, h1, header > .badge", [markup, markup, `live · ${markup}`])
  assert.equal(await page.locator("#app img, #app script").count(), 0)
})

test("a link that does not work says why, and pasting a good one carries on", async (t) => {
  await server.append("private", [output("secret")])
  const [expired, revoked, good] = await Promise.all([mint({ ttlMs: 1 }), mint(), mint({ runId: "private" })])
  await server.ok("DELETE", `/v1/capabilities/${revoked.capabilityId}`)
  const refused = "This link does not work"
  const cases = [
    ["no fragment", server.url, "Open a link to watch a run", linkTo(server, "private")],
    ["no run, then a capability for one", server.url, "Open a link to watch a run", good.capability],
    ["no capability", `${server.url}/#run=private`, "Open a link to watch a run", ` ${server.capability} `],
    ["expired", linkTo(server, "private", expired.capability), refused, server.capability],
    ["revoked", linkTo(server, "private", revoked.capability), refused, server.capability],
    ["cut short", linkTo(server, "private").slice(0, -9), refused, server.capability],
    ["garbled", linkTo(server, "private", "%E0%A4%A…"), refused, server.capability],
  ]
  for (const [name, url, heading, pasted] of cases) {
    await t.test(name, async (t) => {
      const page = await openPage(t, browser, url)
      await shows(page, "h1, .row", [heading])
      assert.match((await texts(page, "main"))[0], /wakeline mint/)
      await page.getByLabel("Paste a link or a capability").fill(pasted)
      await page.keyboard.press("Enter")
      await shows(page, "#connection, .row", ["Connected", "secret"])
    })
  }
})

test("a link opens only its own run, and revoking it ends the view at once", async (t) => {
  await server.append("shared", [output("hello")])
  const { capability, capabilityId } = await mint({ runId: "shared" })
  const page = await openPage(t, browser, linkTo(server, "another", capability))
  await page.getByRole("alert").getByText("does not open this run").waitFor()
  await page.goto(linkTo(server, "shared", capability))
  await shows(page, "#connection, .row", ["Connected", "hello"])
  await server.ok("DELETE", `/v1/capabilities/${capabilityId}`)
  await shows(page, "#connection, h1, .row", ["No access", "This link does not work"])
})

test("the page works under the path prefix of a proxy that passes no WebSocket", async (t) => {
  const proxy = createServer((incoming, outgoing) => {
    if (!incoming.url.startsWith("/journal/") || incoming.headers.upgrade) return outgoing.writeHead(404).end()
    const { method, headers } = incoming
    const forwarded = request(server.url + incoming.url.slice("/journal".length), { method, headers }, (answer) => {
      answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers))
    })
    incoming.pipe(forwarded.on("error", () => outgoing.destroy()))
    outgoing.on("close", () => forwarded.destroy())
  })
  await once(proxy.listen(0, "127.0.0.1"), "listening")
  const link = linkTo({ url: `http://127.0.0.1:${proxy.address().port}/journal` }, "proxied", server.capability)
  t.after(() => proxy.close())
  const page = await openPage(t, browser, link, { expected: /WebSocket connection to/ })
  await server.append("proxied", [output("through")])
  await shows(page, "#connection, .row", ["Connected (polling)", "through"])
})
