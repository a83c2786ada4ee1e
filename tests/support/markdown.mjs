// The manual's pages, and the parts of them that the tests check: fenced blocks, links, headings and table rows.

import { readFileSync, readdirSync } from "node:fs"
import { join } from "node:path"

import { root } from "./server.mjs"

const FENCE = /^( *)```(.*)\n([^]*?)^\1```$/gm

/** Every page, by its path from the repository's root. A new file in docs/ joins by being there. */
export const pages = [
  "README.md",
  "CHANGELOG.md",
  "npm/README.md",
  ...readdirSync(join(root, "docs")).filter((name) => name.endsWith(".md")).map((name) => `docs/${name}`),
]

export const read = (path) => readFileSync(join(root, path), "utf8")

const prose = (page) => read(page).replace(FENCE, "")

/** A page's fenced blocks. `marks` are the words after the language. */
export function blocks(page) {
  const text = read(page)
  return [...text.matchAll(FENCE)].map(({ 1: indent, 2: info, 3: body, index }) => {
    const [language, ...marks] = info.trim().split(/ +/)
    const line = text.slice(0, index).split("\n").length
    return { language, marks, line, source: body.replace(new RegExp(`^${indent}`, "gm"), "") }
  })
}

export function relativeLinks(page) {
  const targets = [...prose(page).matchAll(/]\(([^)\s]+)\)/g)].map(([, target]) => target)
  return targets.filter((target) => !/^[a-z]+:/.test(target))
}

/** The fragments that lead to a page's headings, as GitHub makes them. */
export function anchors(page) {
  const slug = (heading) => heading.toLowerCase().replace(/[^\p{L}\p{N} _-]/gu, "").replaceAll(" ", "-")
  return [...prose(page).matchAll(/^#+ (.+)$/gm)].map(([, heading]) => slug(heading))
}

/** The second cell of each table row whose first cell is one name in backticks, by that name. */
export function definitions(text) {
  return Object.fromEntries([...text.matchAll(/^\| `(\w+)` \| (.+?) \|/gm)].map(([, name, cell]) => [name, cell]))
}
