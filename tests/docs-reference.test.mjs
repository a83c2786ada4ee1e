// The manual against the product: its test vectors hold, it leaves out nothing public, and its links lead somewhere.

import assert from "node:assert/strict"
import { createHmac } from "node:crypto"
import { existsSync, readdirSync } from "node:fs"
import { dirname, join } from "node:path"
import { after, test } from "node:test"

import { connect } from "wakeline"

import { anchors, blocks, definitions, pages, read, relativeLinks } from "./support/markdown.mjs"
import { root, startServer, wakeline } from "./support/server.mjs"

const MIB = 1 << 20
const { shared, vectors } = JSON.parse(blocks("docs/capabilities.md").find(({ marks }) => marks.includes("vectors")).source)
const server = await startServer({ after }, { env: { WAKELINE_SECRET: shared.secret, WAKELINE_KEY_ID: shared.kid } })
const found = (text, pattern) => [...new Set([...text.matchAll(pattern)].map((match) => match.at(-1)))]

function assertMentions(text, names) {
  assert.ok(names.length > 0, "nothing was found to look for")
  assert.deepEqual(names.filter((name) => !text.includes(name)), [], "these are not documented")
}

for (const vector of vectors) {
  test(`the ${vector.kind} vector ${vector.capabilityId} follows the documented encoding, and the server reads it so`, async () => {
    const { kid, workspace, secret, issuedAtMs, expiresAtMs } = shared
    const { kind, subject, capabilityId, access, actor, sharedBy, ancestors = [], capability } = vector
    const claims = [kid, workspace, subject, capabilityId, access, issuedAtMs, expiresAtMs, actor ?? "", sharedBy ?? "", ...ancestors]
    const signed = `wakeline.v1.${kind}\n${claims.map((claim) => `${Buffer.byteLength(String(claim))}:${claim}`).join("")}`
    assert.equal(vector.signed, signed)
    assert.equal(capability, `${Buffer.from(signed).toString("base64url")}.${createHmac("sha256", secret).update(signed).digest("base64url")}`)

    const info = await server.ok("GET", "/v1/info", { capability })
    const field = { prefix: "prefix", run: "runId", branch: "branchId" }[kind]
    const opens = { workspace, capabilityId, access, expiresAtMs, ...(field && { [field]: subject }), ...(actor && { actor }) }
    assert.deepEqual(info, { ...opens, nowMs: info.nowMs, limits: info.limits })
  })
}

test("the vectors cover each kind of subject, and text that is not ASCII", () => {
  assert.deepEqual(new Set(vectors.map(({ kind }) => kind)), new Set(["workspace", "prefix", "run", "branch"]))
  assert.ok(vectors.some(({ subject, actor }) => actor && Buffer.byteLength(subject) > subject.length))
})

test("the routes in the manual are the server's, and each but the WebSocket has a section", async () => {
  const routes = JSON.parse((await wakeline(["routes"])).stdout).map(([method, path]) => `${method} ${path}`).toSorted()
  const text = read("docs/http.md") + read("docs/history.md")
  assert.deepEqual(found(text, /^\| \[`([A-Z]+ \S+)`]/gm).toSorted(), routes)
  assert.deepEqual([...found(text, /^### ([A-Z]+ \/\S+)$/gm), "GET /v1/sync"].toSorted(), routes)
})

test("every call of the WebSocket is listed with its route", async () => {
  const calls = JSON.parse((await wakeline(["routes"])).stdout).filter(([, , name]) => name)
  assertMentions(read("docs/websocket.md"), calls.map(([method, path, name]) => `| \`${name}\` | \`${method} ${path}\` |`))
})

test("the limits in the manual are the server's, with their defaults", () => {
  const product = (factors) => factors.reduce((total, factor) => total * (/^mib$/i.test(factor) ? MIB : Number(factor)), 1)
  const [, source] = /^limits! {$([^]+?)^}/m.exec(read("crates/protocol/src/limits.rs"))
  const built = [...source.matchAll(/^ +(\w+): \w+ = (.+),$/gm)].map(([, name, value]) => [name, value.replaceAll("_", "").split(" * ")])
  const section = read("docs/configuration.md").split(/^## /m).find((text) => text.startsWith("Limits"))
  const documented = Object.entries(definitions(section)).map(([name, cell]) => [name, cell.replaceAll(",", "").split(" ")])
  const values = (limits) => Object.fromEntries(limits.map(([name, factors]) => [name, product(factors)]))
  assert.deepEqual(values(documented), values(built))
})

test("every setting and environment variable has a row", () => {
  const [, config] = /^pub struct Config {$([^]+?)^}/m.exec(read("crates/server/src/config.rs"))
  const sources = readdirSync(join(root, "crates/server/src"), { recursive: true }).filter((path) => path.endsWith(".rs"))
  const variables = found(sources.map((path) => read(join("crates/server/src", path))).join(), /"(WAKELINE_\w+)"/g)
  const settings = found(config, /pub (\w+):/g).filter((name) => name !== "limits")
  assertMentions(Object.keys(definitions(read("docs/configuration.md"))), [...settings, ...variables])
})

test("every error code is explained", () => {
  const [, codes] = /^pub enum Code {$([^]+?)^}/m.exec(read("crates/protocol/src/error.rs"))
  const names = found(codes, /^ +(\w+),$/gm).map((name) => `\`${name.replace(/\B[A-Z]/g, "_$&").toLowerCase()}\``)
  assertMentions(read("docs/http.md") + read("docs/javascript.md"), names)
})

test("every command has a section, which has its flags", async () => {
  const manuals = ["docs/command-line.md", "docs/backups.md"]
  const commands = found((await wakeline(["--help"])).stdout.split("Options:")[0], /^ {2}(\w+) /gm).filter((name) => name !== "help")
  assertMentions(manuals.flatMap(anchors), commands)
  for (const command of commands) {
    const sections = read(manuals.find((page) => anchors(page).includes(command))).split(/^## /m)
    // A heading with a capital letter is about several commands.
    const relevant = sections.filter((text) => !/^[a-z]/.test(text) || text.startsWith(`${command}\n`))
    assertMentions(relevant.join(), found((await wakeline([command, "--help"])).stdout, /^ {6}(--[\w-]+)/gm))
  }
})

test("every export of the package, and every member of a client, is in the JavaScript page", async (t) => {
  const page = read("docs/javascript.md")
  const modules = await Promise.all(["", "/slim", "/server", "/testing"].map((entry) => import(`wakeline${entry}`)))
  assertMentions(page, modules.flatMap(Object.keys).map((name) => `\`${name}\``))
  const client = await connect({ url: server.url, capability: server.capability })
  t.after(() => client.close())
  const isPublic = (name) => !["constructor", "driver"].includes(name)
  const members = (object) => [...Object.keys(object), ...Object.getOwnPropertyNames(Object.getPrototypeOf(object))]
  for (const [path, object] of [["client", client], ["client.runs", client.runs]]) {
    assertMentions(page, members(object).filter(isPublic).map((name) => `\`${path}.${name}`))
  }
})

test("the README leads to every page, and names the tarball that is built", () => {
  assertMentions(relativeLinks("README.md"), pages.filter((page) => page.startsWith("docs/")))
  assertMentions(read("README.md"), [`dist/wakeline-${JSON.parse(read("npm/package.json")).version}.tgz`])
})

test("every relative link leads to a file, and to a heading if it names one", () => {
  const leadsSomewhere = (page, link) => {
    const [path, fragment] = link.split("#")
    const target = path ? join(dirname(page), path) : page
    return existsSync(join(root, target)) && (!fragment || anchors(target).includes(fragment))
  }
  const broken = (page) => relativeLinks(page).filter((link) => !leadsSomewhere(page, link)).map((link) => `${page}: ${link}`)
  assert.deepEqual(pages.flatMap(broken), [])
})
