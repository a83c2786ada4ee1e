// Times a replay, the same way for every client, in Node and in a browser. The clock starts once the client's module
// is loaded, so it covers connecting and any WebAssembly start-up. Every entry must arrive as an object, in order.

/**
 * `reader.read(client, target, take)` hands arrays of entries to `take` until that returns true, and then lets go of
 * its connection.
 */
export async function replay(reader, client, { target, count, firstMark }) {
  let taken = 0
  let firstMs
  let totalMs
  const start = performance.now()
  await reader.read(client, target, (entries) => {
    if (entries.length > 0) firstMs ??= performance.now() - start
    for (const { payload } of entries) {
      const position = payload.nth - firstMark
      if (position !== taken) throw new Error(`entry ${position} came in place of ${taken}`)
      taken++
    }
    totalMs = performance.now() - start
    return taken >= count
  })
  if (taken !== count) throw new Error(`${taken} entries came where ${count} were appended`)
  return { firstMs, totalMs }
}
