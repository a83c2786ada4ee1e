// A value that can be read and watched. It fits React's `useSyncExternalStore`.

export interface Watchable<T> {
  /** Never changed in place: each change makes a new value. */
  readonly current: T
  /** Calls `listener` with the current value, and again after each change. Returns a function that stops it. */
  watch(listener: (value: T) => void): () => void
}

export class Cell<T> implements Watchable<T> {
  current: T
  readonly #listeners = new Set<(value: T) => void>()

  constructor(value: T) {
    this.current = value
  }

  watch = (listener: (value: T) => void): (() => void) => {
    const own = (value: T): void => listener(value)
    this.#listeners.add(own)
    this.#tell(own, this.current)
    return () => void this.#listeners.delete(own)
  }

  set(value: T): void {
    this.current = value
    for (const listener of this.#listeners) this.#tell(listener, value)
  }

  // Each in a microtask of its own, so that one that throws or calls back harms nobody.
  #tell(listener: (value: T) => void, value: T): void {
    queueMicrotask(() => this.#listeners.has(listener) && listener(value))
  }
}
