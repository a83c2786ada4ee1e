// Links: `#run=…&capability=…`. Both are in the fragment, which browsers send to no server.

export interface Link {
  run?: string
  capability?: string
}

export function parseLink(hash: string): Link {
  // A plus is itself here, and not a space as in a form.
  const fields = new URLSearchParams(hash.replace(/^#/, "").replaceAll("+", "%2B"))
  return { run: fields.get("run") || undefined, capability: fields.get("capability")?.trim() || undefined }
}

export function formatLink({ run, capability }: Link): string {
  const fields = Object.entries({ run, capability }).flatMap(([name, value]) => (value ? `${name}=${encodeURIComponent(value)}` : []))
  return `#${fields.join("&")}`
}

/** Reads a pasted link or bare capability. Neither holds white space, but a terminal that wrapped it may have added some. */
export function parsePasted(pasted: string): Link {
  const text = pasted.replaceAll(/\s/g, "").toWellFormed()
  return text.includes("#") ? parseLink(text.slice(text.indexOf("#"))) : { capability: text || undefined }
}
