// The page's entry. The address decides all that is shown, so a reload, a bookmark and the back button just work.

import { showConnection } from "./connection.js"
import { element } from "./dom.js"
import { parseLink } from "./link.js"
import { noCapability } from "./notices.js"
import { Viewer } from "./viewer.js"

const root = document.getElementById("app")!
let viewer: Viewer | undefined

function followAddress(): void {
  const { run, capability } = parseLink(location.hash)
  if (viewer && viewer.capability === capability) return viewer.show(run)
  viewer?.close()
  viewer = capability ? new Viewer(root, capability, run) : undefined
  if (viewer) return
  document.title = "Wakeline"
  showConnection(undefined)
  root.replaceChildren(element("main", {}, noCapability()))
}

addEventListener("hashchange", followAddress)
followAddress()
