// Looking around a run: its end, backwards, from its floor, and by text.

import assert from "node:assert/strict"
import { readFileSync } from "node:fs"
import { after, test } from "node:test"
import { newRun, numbered, payloads, position, readBackwards, readForwards } from "./support/history.mjs"
import { KIB, assertRefused, limits, log, range, seqs } from "./support/http.mjs"
import { startServer } from "./support/server.mjs"
import { connectSocket } from "./support/socket.mjs"

const config = limits({ entry_bytes: 8 * KIB, page_bytes: 32 * KIB, scan_bytes: 64 * KIB })
const server = await startServer({ after }, { config })

test("last gives the newest entries in order, and a cursor from which nothing is missed or repeated", async () => {
  const run = await newRun(server, 10)
  const page = await run.read({ last: 3 })
  assert.deepEqual([seqs(page.entries), page.done, page.beforeSeq, page.floorSeq], [[7, 8, 9], true, 7, -1])
  assert.deepEqual(page.cursors, [{ runId: run.id, afterSeq: 9, generation: 0, atMs: page.entries[2].emittedAtMs }])
  await run.append(log(10))
  assert.deepEqual(seqs((await run.read(position(page.cursors[0]))).entries), [10])
})

test("a read backwards stops at either end of the run", async (t) => {
  const [run, socket] = [await newRun(server, 10), await connectSocket(t, server)]
  const cases = [
    [{ last: 10 }, range(10)],
    [{ last: 1024 }, range(10)],
    [{ last: 5, limit: 2 }, [8, 9], 8],
    [{ beforeSeq: 5, limit: 2 }, [3, 4], 3],
    [{ beforeSeq: 2, limit: 2 }, [0, 1]],
    [{ beforeSeq: 0 }, []],
    [{ beforeSeq: 500, limit: 1 }, [9], 9],
  ]
  for (const [query, expected, beforeSeq] of cases) {
    const page = await run.read(query)
    assert.deepEqual([seqs(page.entries), page.beforeSeq], [expected, beforeSeq], JSON.stringify(query))
    assert.deepEqual((await socket.call("readRun", { runId: run.id, ...query })).result, page)
  }
})

test("a run that does not exist yet has an empty end, with a cursor that finds its first entry", async () => {
  const run = await newRun(server)
  const pages = await Promise.all([{ last: 5 }, { beforeSeq: 5 }, { from: "earliest" }].map((query) => run.read(query)))
  await run.append(log(0))
  for (const page of pages) {
    assert.deepEqual([page.entries, page.exists, page.done], [[], false, true])
    assert.deepEqual(seqs((await run.read(position(page.cursors[0]))).entries), [0])
  }
})

test("when the newest entries do not fit a page, the page keeps the newest and says where the rest are", async () => {
  const run = await newRun(server)
  await run.append(range(20).map(() => log("x".repeat(7 * KIB))))
  const { json, text } = await run.try.read({ last: 20 })
  assert.ok(text.length <= 32 * KIB)
  assert.deepEqual([json.entries.at(-1).seq, json.beforeSeq], [19, json.entries[0].seq])
  assert.deepEqual(seqs(await readBackwards(run, { limit: 20 })), range(20))
})

test("opening a long run at its end, or in its middle, reads a sliver of what a search through it reads", async (t) => {
  const own = await startServer(t)
  const run = await newRun(own)
  for (const _ of range(20)) await run.append(numbered(10_000))
  await own.kill("SIGTERM").then(() => own.start())
  const bytesRead = () => Number(/rchar: (\d+)/.exec(readFileSync(`/proc/${own.pid}/io`, "utf8"))[1])
  const atStart = bytesRead()
  assert.equal((await run.read({ last: 100 })).beforeSeq, 199_900)
  assert.equal((await run.read({ beforeSeq: 100_000, limit: 100 })).beforeSeq, 99_900)
  const opened = bytesRead()
  await readForwards(run, { contains: "absent" })
  const [opening, searching] = [opened - atStart, bytesRead() - opened]
  assert.ok(opening * 5 < searching, `${opening} bytes to open, ${searching} to search`)
})

test("paging either way stops at the floor, and says where that is", async () => {
  const run = await newRun(server, 10)
  assert.equal((await run.read({ from: "earliest" })).floorSeq, -1)
  await run.snapshotAndCompact(3)
  for (const query of [{ from: "earliest" }, { last: 100 }, { beforeSeq: 10 }]) {
    const page = await run.read(query)
    assert.deepEqual([seqs(page.entries), page.floorSeq, page.beforeSeq], [range(6, 4), 3, undefined])
  }
  const below = await run.read({ beforeSeq: 2 })
  assert.deepEqual([below.entries, below.floorSeq, below.beforeSeq], [[], 3, undefined])
})

test("types picks the newest entries that match, and the cursor still covers the rest", async () => {
  const run = await newRun(server)
  await run.append(range(30).map((index) => ({ eventType: index % 10 === 0 ? "agent.step" : "log" })))
  const page = await run.read({ last: 2, types: "agent.*" })
  assert.deepEqual([seqs(page.entries), page.cursors[0].afterSeq], [[10, 20], 29])
})

test("contains finds text in a payload whatever its case, script or escapes, and treats it as no pattern", async () => {
  const run = await newRun(server)
  await run.append([log("Build FAILED"), log({ deep: ["Ошибка"] }), log('say "hi"\nC:\\tmp'), log("100% a.c"), log("abc")])
  await run.append(String.raw`{"eventType":"log","payload":"caf\u00c9"}`)
  const cases = { "d fail": [0], ОШИБКА: [1], '"HI"\nc:\\': [2], "%": [3], "a.c": [3], café: [5], eventType: [], [run.id]: [] }
  for (const [contains, expected] of Object.entries(cases)) {
    for (const query of [{}, { last: 9 }]) assert.deepEqual(seqs((await run.read({ contains, ...query })).entries), expected, contains)
  }
  assert.deepEqual((await run.read({ contains: "failed", types: "other" })).entries, [])
})

test("a search scans a bounded amount per call in either direction, and going on finds every match once", async () => {
  const run = await newRun(server)
  const needles = [700, 701, 1400]
  for (const from of range(20).map((index) => index * 100)) {
    await run.append(range(100, from).map((seq) => log(needles.includes(seq) ? "Needle" : "hay ".repeat(100))))
  }
  const [first, last] = [await run.read({ contains: "needle" }), await run.read({ contains: "needle", last: 9 })]
  assert.deepEqual([first.entries, first.done, last.entries], [[], false, []])
  assert.ok(first.cursors[0].afterSeq > 0 && last.beforeSeq > 1400)
  for (const read of [readForwards, readBackwards]) assert.deepEqual(seqs(await read(run, { contains: "needle", limit: 2 })), needles)
})

test("starts that contradict each other, and values out of range, are refused", async () => {
  const run = await newRun(server, 1)
  for (const other of [{ afterSeq: 0 }, { beforeSeq: 1 }, { from: "earliest" }, { waitMs: 5 }]) {
    assertRefused(await run.try.read({ last: 1, ...other }), "invalid_request")
  }
  const searches = [{ contains: "" }, { contains: "x".repeat(2000) }]
  for (const query of [{ last: 0 }, { last: 1025 }, { beforeSeq: -2 }, { from: "latest" }, ...searches]) {
    assertRefused(await run.try.read(query), "invalid_request", Object.keys(query)[0])
  }
})

test("through a long mix of appends, rewinds, compactions and kills, both directions read what an array would hold", async (t) => {
  const own = await startServer(t)
  const run = await newRun(own)
  let [model, floor, generation, seed] = [[], -1, 0, 7]
  const pick = (count) => (seed = (seed * 48_271) % 2_147_483_647) % count
  for (const step of range(80)) {
    const choice = step < 3 ? 0 : pick(10)
    if (choice < 6) {
      const entries = numbered(1 + pick(12), model.length, `step ${step}`)
      await run.append(entries, { generation })
      model.push(...payloads(entries))
    } else if (choice < 9) {
      const afterSeq = Math.max(floor, model.length - 1 - pick(15))
      assert.equal((await run.rewind(afterSeq, generation)).generation, ++generation)
      model.length = afterSeq + 1
    } else {
      floor += pick(model.length - floor)
      if (floor >= 0) await run.snapshotAndCompact(floor)
    }
    if (step % 20 === 19) await own.kill().then(() => own.start())
    const expected = model.map((payload, seq) => [seq, payload]).slice(floor + 1)
    for (const read of [readForwards, readBackwards]) {
      const entries = await read(run, { limit: 7 + pick(20) })
      assert.deepEqual(entries.map((entry) => [entry.seq, entry.payload]), expected, `${read.name} after step ${step}`)
    }
  }
  assert.ok(floor > 0 && generation > 10)
})
