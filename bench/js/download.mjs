// Prints how many bytes a page downloads to follow a run: the client bundled and minified, and its WebAssembly if it
// has any, each gzipped at the highest level.

import { readFileSync } from "node:fs"
import { join } from "node:path"
import { gzipSync } from "node:zlib"
import { bundle, clientSpecifier, distDir, job } from "./support.mjs"

const files =
  job.system === "wakeline"
    ? [
        await bundle(`export * from ${JSON.stringify(join(distDir, "slim.js"))}`),
        readFileSync(join(distDir, "wakeline.wasm")),
      ]
    : [await bundle(`export { stream } from "${clientSpecifier}"`)]

console.log(files.reduce((total, file) => total + gzipSync(file, { level: 9 }).length, 0))
