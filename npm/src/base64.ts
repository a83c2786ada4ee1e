// The bytes of a wasm module that is carried inline.

export function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  const binary = atob(text)
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index))
}
