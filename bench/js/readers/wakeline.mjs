// Reads a run through a subscription with the client's defaults, a batch at a time.

export async function read({ connect }, { url, capability, runId }, take) {
  const client = await connect({ url, capability })
  try {
    for await (const entries of client.subscribe({ scope: { runId } }).batches()) {
      if (take(entries)) break
    }
  } finally {
    client.close()
  }
}
