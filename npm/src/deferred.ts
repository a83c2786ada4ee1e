// A promise, and the means to settle it.

export class Deferred<T = void> {
  resolve!: (value: T) => void
  reject!: (reason: unknown) => void
  readonly promise = new Promise<T>((resolve, reject) => {
    this.resolve = resolve
    this.reject = reject
  })

  /** For a promise that nobody has to look at: its rejection is then not reported as unhandled. */
  optional(): this {
    this.promise.catch(() => {})
    return this
  }
}
