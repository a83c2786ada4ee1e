// Reads a stream through `subscribeJson`, the fastest way that this client has.

export async function read({ stream }, { url }, take) {
  const response = await stream({ url, offset: "-1", live: false })
  await new Promise((resolve, reject) => {
    response.subscribeJson(({ items, upToDate }) => {
      if (take(items) || upToDate) resolve()
    })
    response.closed.catch(reject)
  })
}
