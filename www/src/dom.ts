// Making and updating elements. Strings only ever become text nodes, so nothing in a run can become markup.

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Record<string, string> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag)
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value)
  made.append(...children)
  return made
}

export function button(label: string, onClick: () => void): HTMLButtonElement {
  const made = element("button", { type: "button" }, label)
  made.addEventListener("click", onClick)
  return made
}

/** Leaves text that is already right alone, so that a selection in it survives. */
export function setText(target: HTMLElement, text: string): void {
  if (target.textContent !== text) target.textContent = text
}

/** Like `replaceChildren`, but children that stay are not touched, and so keep their focus, selection and layout. */
export function setChildren(parent: HTMLElement, children: readonly HTMLElement[]): void {
  const wanted = new Set<Element>(children)
  for (const child of Array.from(parent.children)) if (!wanted.has(child)) child.remove()
  let next = parent.firstElementChild
  for (const child of children) {
    if (child === next) next = child.nextElementSibling
    else parent.insertBefore(child, next)
  }
}

/** Returns a function that asks for `draw`: at most once a frame, and after a slow one, only once the page has had a rest. */
export function paced(draw: () => void): () => void {
  let isAsked = false
  let restUntil = 0
  const frame = (): void => {
    const start = performance.now()
    if (start < restUntil) return void requestAnimationFrame(frame)
    isAsked = false
    draw()
    const end = performance.now()
    restUntil = end + Math.min(3 * (end - start), 1000)
  }
  return () => {
    if (!isAsked) requestAnimationFrame(frame)
    isAsked = true
  }
}
