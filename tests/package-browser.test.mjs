// The packed tarball in Chromium, unbundled, on a page whose origin is not the server's.

import assert from "node:assert/strict"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"
import { launchBrowser } from "./support/browser.mjs"
import { KINDS, newRun, numbered, range } from "./support/client.mjs"
import { installPackage, serveFolder } from "./support/package.mjs"
import { startServer, until } from "./support/server.mjs"

const [project, browser] = await Promise.all([installPackage(), launchBrowser({ after })])
const [origin, strangeOrigin] = [await serveFolder({ after }, project), await serveFolder({ after }, project)]
const server = await startServer({ after }, { config: `cookie_origins = ["${origin}"]` })
const settings = { url: server.url, capability: server.capability }
const timeout = 60_000

const DIST = "/node_modules/wakeline/dist"
const files = {
  "index.html": `<!doctype html><script type="module">
    import { connect, createTransport } from "${DIST}/index.js"
    import { roundTrip } from "/trip.js"
    Object.assign(window, { connect, createTransport, roundTrip })
  </script>`,
  "trip.js": `
    export async function roundTrip({ entry, runId, ...options }) {
      const client = await (await import("${DIST}/" + entry)).connect(options)
      const subscription = client.subscribe({ scope: { runId } })
      await subscription.caughtUp
      await client.append(runId, { eventType: "log", payload: "é 😀" })
      for await (const { payload } of subscription) return [payload, client.status.current.transport]
    }`,
  "worker.js": `
    import { roundTrip } from "/trip.js"
    onmessage = ({ data }) => roundTrip(data).catch(String).then((result) => postMessage(result))`,
}
for (const [name, text] of Object.entries(files)) writeFileSync(join(project, name), text)

async function visit(t, from = origin) {
  const [page, errors] = [await browser.newPage(), []]
  page.on("pageerror", (error) => errors.push(error))
  t.after(() => page.close().then(() => assert.deepEqual(errors, [])))
  await page.goto(`${from}/index.html`)
  return page
}

function inWorker(data) {
  const worker = new Worker("/worker.js", { type: "module" })
  worker.postMessage(data, [])
  return new Promise((resolve) => worker.addEventListener("message", (event) => resolve(event.data)))
}

for (const [where, run] of [["a page", (data) => window.roundTrip(data)], ["a Web Worker", inWorker]]) {
  test(`${where} of any origin appends and follows, over either transport and with either entry point`, { timeout }, async (t) => {
    for (const [options, kind] of [
      [{ entry: "index.js" }, "websocket"],
      [{ entry: "slim.js", wasm: `${DIST}/wakeline.wasm`, transport: "polling" }, "polling"],
    ]) {
      const page = await visit(t, strangeOrigin)
      assert.deepEqual(await page.evaluate(run, { ...settings, ...options, runId: newRun() }), ["é 😀", kind])
    }
  })
}

test("a page that polls for more runs than it has connections still appends, and hears from them all", { timeout }, async (t) => {
  const page = await visit(t)
  const heard = await page.evaluate(async ([options, runIds]) => {
    const client = await window.connect({ ...options, transport: "polling" })
    const subscriptions = runIds.map((runId) => client.subscribe({ scope: { runId } }))
    await Promise.all(subscriptions.map((subscription) => subscription.caughtUp))
    // Held polls would make each append wait its turn, and the test's timeout would pass.
    for (const runId of runIds.toReversed()) await client.append(runId, { eventType: "n" })
    return Promise.all(subscriptions.map(async (subscription) => (await subscription.batches().next()).value.length))
  }, [settings, range(30).map(newRun)])
  assert.deepEqual(heard, Array(30).fill(1))
})

const dispatch = (page, type) => page.evaluate((name) => document.dispatchEvent(new Event(name, { bubbles: true })), type)

for (const [what, type, cause] of [
  ["coming online", "online", (page) => page.context().setOffline(true).then(() => page.context().setOffline(false))],
  ["becoming visible", "visibilitychange", dispatch],
  ["leaving the back/forward cache", "pageshow", dispatch],
]) {
  test(`${what} makes a waiting client try, and a connected one ping, within the same event`, { timeout }, async (t) => {
    const page = await visit(t)
    await page.evaluate(async ([options, name]) => {
      // Listeners run in the order that they were added, so this one and the last enclose the clients' own.
      let acts = []
      addEventListener(name, () => (acts = []))
      const waiting = await window.connect({ ...options, transport: { fetch: () => Promise.reject(acts.push("try")) } })
      // This socket stands apart from the network, which the test switches off.
      const info = await (await window.connect(options)).info()
      const openSocket = (_url, events) => {
        events.open()
        events.message(JSON.stringify({ type: "ready", ...info }))
        return { send: (text) => acts.push(JSON.parse(text).type), close() {} }
      }
      window.clients = [waiting, await window.connect({ ...options, transport: { fetch, openSocket } })]
      addEventListener(name, () => (window.acts = [...acts]))
    }, [settings, type])
    await page.waitForFunction(() => String(window.clients.map((client) => client.status.current.state)) === "reconnecting,online")
    await cause(page, type)
    assert.deepEqual(await until(() => page.evaluate(() => window.acts)), ["try", "ping"])
  })
}

test("a plain EventSource follows a run through eventsUrl, and like the client goes on after a restart", { timeout }, async (t) => {
  const [page, runId] = [await visit(t), `${newRun()}/é`]
  await server.append(runId, numbered(3))
  await page.evaluate(async ([options, id, kinds]) => {
    window.seen = { events: [], websocket: [], polling: [] }
    for (const kind of kinds) {
      window.client = await window.connect({ ...options, transport: kind === "polling" ? kind : undefined })
      const apply = ({ seq }) => window.seen[kind].push(seq)
      window.client.subscribe({ scope: { runId: id }, cursors: [{ runId: id, afterSeq: 0 }], apply })
    }
    const source = new EventSource(await window.client.eventsUrl(id, { afterSeq: 0 }), { withCredentials: true })
    source.addEventListener("message", ({ data }) => window.seen.events.push(JSON.parse(data).seq))
  }, [settings, runId, KINDS])
  const reach = (count) => page.waitForFunction((least) => Object.values(window.seen).every((seqs) => seqs.length >= least), count)
  await reach(2)
  await server.kill()
  await server.start()
  await server.append(runId, numbered(2))
  await reach(4)
  const all = [1, 2, 3, 4]
  assert.deepEqual(await page.evaluate(() => [window.seen, document.cookie]), [{ events: all, websocket: all, polling: all }, ""])
})

test("an origin that the server does not list gets no cookie, and is told what to configure", { timeout }, async (t) => {
  const page = await visit(t, strangeOrigin)
  const failure = await page.evaluate(async (options) => (await window.connect(options)).eventsUrl("r").catch(String), settings)
  assert.match(failure, /^WakelineError: .*cookie_origins/)
})
