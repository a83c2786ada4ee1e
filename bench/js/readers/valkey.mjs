// Reads a stream in pages of `XRANGE`, asking for the next page before it parses this one.

const PAGE = 1024

export async function read({ Valkey }, { host, port, key }, take) {
  const client = new Valkey({ host, port, enableReadyCheck: false })
  const pageFrom = (start) => client.xrange(key, start, "+", "COUNT", PAGE)
  try {
    let next = pageFrom("-")
    while (next) {
      const page = await next
      next = page.length === PAGE ? pageFrom(`(${page.at(-1)[0]}`) : undefined
      take(page.map(([, [, text]]) => JSON.parse(text)))
    }
  } finally {
    client.disconnect()
  }
}
