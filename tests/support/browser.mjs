// The system's Chromium.

import { existsSync } from "node:fs"
import { delimiter, join } from "node:path"
import { chromium } from "playwright-core"

const NAMES = ["chromium", "chromium-browser", "google-chrome"]

/** Launches it, and closes it after the test `t`. */
export async function launchBrowser(t, args = []) {
  const executablePath = process.env.PATH.split(delimiter)
    .flatMap((folder) => NAMES.map((name) => join(folder, name)))
    .find((path) => existsSync(path))
  if (!executablePath) throw new Error("Chromium is not on PATH; `cargo xtask test` installs it")
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", ...args] })
  t.after(() => browser.close())
  return browser
}
