// The page through a run's life: stalling, closing, compaction, rewinds, restores and deletion.

import assert from "node:assert/strict"
import { cpSync, rmSync } from "node:fs"
import { join } from "node:path"
import { after, test } from "node:test"
import { launchBrowser } from "./support/browser.mjs"
import { OUTAGE, linkTo, numbered, openPage, output, shows, status, texts } from "./support/page.mjs"
import { runPath, startServer, tempFolder } from "./support/server.mjs"

const browser = await launchBrowser({ after })
const server = await startServer({ after })
const STANDING = "nav [aria-current] .standing, header > .badge"
/** A client that reconnects over HTTP has its cursor refused there, which the browser logs. */
const OUTAGE_OR_REFUSAL = new RegExp(`${OUTAGE.source}|status of 409`)

const write = (run, lines, on = server) => on.append(run, lines.map((line) => output(line)))
const close = (run, outcome, query, on = server) => on.ok("POST", runPath(run, "close", query), { body: { status: outcome } })
const lease = (run, ttlMs) => server.ok("PUT", runPath(run, "lease"), { body: { fence: "mine", ttlMs } })
const says = (page, words) => page.getByRole("alert").getByText(words).waitFor()

async function compact(run, throughSeq) {
  await server.ok("PUT", runPath(run, "checkpoint"), { body: { seq: throughSeq, state: null } })
  await server.ok("POST", runPath(run, "compact"), { body: { throughSeq } })
}

test("a run is live, stalls when its producer goes quiet, resumes, and closes with its outcome", async (t) => {
  await server.append("life", [status("running"), output("half ", { partial: true })])
  const page = await openPage(t, browser, linkTo(server, "life"))
  await shows(page, STANDING, ["live · running", "live · running"])
  await lease("life", 1)
  await shows(page, STANDING, ["stalled", "stalled"])
  await page.getByText("may have died").waitFor()

  await lease("life", 60_000)
  await shows(page, STANDING, ["live · running", "live · running"])
  await page.getByText("may have died").waitFor({ state: "hidden" })
  await server.append("life", [output("a line")], { fence: "mine" })
  await close("life", "failed", { fence: "mine" })
  await shows(page, STANDING, ["closed · failed", "closed · failed"])
  await shows(page, ".row.output, .row .badge", ["running", "half a line", "stalled", "resumed", "failed"])
})

test("a link to one run finds a status from before the entries that it shows", async (t) => {
  await server.append("early", [status("waiting")])
  await write("early", numbered(0, 7000))
  const page = await openPage(t, browser, linkTo(server, "early", await server.mint("--access", "read", "--run", "early")))
  await shows(page, "header > .badge, .earlier span", ["live · waiting", "1,001 earlier entries are not shown"])
})

test("a compacted run says where its beginning was removed", async (t) => {
  const floor = ".floor:not([hidden]), .earlier:not([hidden]) span"
  await write("compacted", numbered(0, 8000))
  const page = await openPage(t, browser, linkTo(server, "compacted"))
  await shows(page, floor, ["2,000 earlier entries are not shown"])
  await compact("compacted", 1499)
  await page.getByRole("button", { name: "Show earlier" }).click()
  await shows(page, floor, ["The run's first 1,500 entries were removed by compaction."])
  await shows(page, ".row", numbered(1500, 7500))

  for (const kept of [1000, 2, 0]) {
    await compact("compacted", 7999 - kept)
    await page.reload()
    const sentence = `The run's first ${(8000 - kept).toLocaleString("en")} entries were removed by compaction.`
    await shows(page, `${floor}, .row`, [sentence, ...numbered(8000 - kept, 8000)])
  }
})

for (const phase of ["live", "closed"]) {
  const finish = async (page, run, on) => {
    if (phase === "live") return shows(page, "header > .badge", ["live"])
    await close(run, "succeeded", undefined, on)
    await shows(page, "header > .badge", ["closed · succeeded"])
  }

  test(`rewinding a ${phase} run takes back its later entries, says so, and goes on`, async (t) => {
    const run = `rewound/${phase}`
    await write(run, ["a", "b", "wrong"])
    const page = await openPage(t, browser, linkTo(server, run))
    await finish(page, run)
    await server.ok("POST", runPath(run, "rewind", { generation: 0 }), { body: { afterSeq: 1 } })
    await says(page, "rewound to 2 entries")
    await shows(page, `${STANDING}, .row`, ["live", "live", "a", "b"])
    await write(run, ["right"])
    await shows(page, ".row", ["a", "b", "right"])

    await server.ok("POST", runPath(run, "rewind", { generation: 1 }), { body: { afterSeq: -1 } })
    await says(page, "rewound to its start")
    assert.deepEqual(await texts(page, ".row"), [])
    await page.getByRole("button", { name: "Dismiss" }).click()
    await page.getByRole("alert").waitFor({ state: "hidden" })
  })

  test(`deleting a ${phase} run empties the page and the list, and a new run may take its id`, async (t) => {
    const run = `deleted/${phase}`
    await write(run, ["old"])
    const page = await openPage(t, browser, linkTo(server, run))
    await finish(page, run)
    await server.ok("DELETE", runPath(run))
    await says(page, "this run was deleted")
    await shows(page, `${STANDING}, .row`, ["deleted"])
    await page.reload()
    await shows(page, ".empty", ["This run was deleted."])
    await write(run, ["new"])
    await shows(page, `${STANDING}, .row`, ["live", "live", "new"])
  })

  test(`when the server comes back from an older backup, a ${phase} run loses what is gone and says so`, async (t) => {
    const own = await startServer(t)
    const backup = join(tempFolder(), "data")
    await write("job", ["kept"], own)
    await own.kill("SIGTERM")
    cpSync(own.data, backup, { recursive: true })
    await own.start()
    await write("job", ["lost"], own)
    const page = await openPage(t, browser, linkTo(own, "job"), { expected: OUTAGE_OR_REFUSAL })
    await finish(page, "job", own)

    await own.kill()
    rmSync(own.data, { recursive: true })
    cpSync(backup, own.data, { recursive: true })
    await own.start()
    await write("job", ["new", "newer"], own)
    await says(page, "restore from a backup")
    await shows(page, `${STANDING}, .row`, ["live", "live", "kept", "new", "newer"])
  })
}
