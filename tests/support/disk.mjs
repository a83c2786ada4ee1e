// A server on a disk that can fill up, fail and lose power. disk.c records what the server does to it. Linux only.

import assert from "node:assert/strict"
import { execFileSync } from "node:child_process"
import { createHash } from "node:crypto"
import { existsSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs"
import { join } from "node:path"

import { root, startServer, tempFolder } from "./server.mjs"

const FILES = ["wakeline.db", "wakeline.db-wal"]
const KINDS = ["write", "truncate", "sync", "failed sync"]
const HEAD_BYTES = 16
const SECTOR_BYTES = 512

const shim = join(tempFolder(), "disk.so")
execFileSync("cc", ["-shared", "-fPIC", "-O1", "-pthread", "-o", shim, join(root, "tests/support/disk.c")])

/** Numbers from 0 up to 1, the same for the same seed. */
export function seeded(seed) {
  let count = 0
  return () => createHash("md5").update(`${seed} ${count++}`).digest().readUInt32LE() / 2 ** 32
}

/** A file's contents. Whatever was never written is zero. */
class Image {
  constructor(bytes) {
    this.buffer = Buffer.from(bytes)
    this.size = bytes.length
  }

  get bytes() {
    return this.buffer.subarray(0, this.size)
  }

  apply({ kind, at, bytes }) {
    const end = at + bytes.length
    if (end > this.buffer.length) this.buffer = Buffer.concat([this.buffer], 2 * end)
    if (kind === "truncate") this.buffer.fill(0, at)
    else bytes.copy(this.buffer, at)
    this.size = kind === "truncate" ? at : Math.max(this.size, end)
  }
}

/** The events of a record. A kill may have left the last one unfinished. */
function* eventsIn(record) {
  for (let position = 0; position + HEAD_BYTES <= record.length; ) {
    const [kind, file, at, count] = [0, 4, 8, 12].map((offset) => record.readUInt32LE(position + offset))
    const end = position + HEAD_BYTES + count
    if (end > record.length) return
    yield { kind: KINDS[kind], file, at, position, bytes: record.subarray(end - count, end) }
    position = end
  }
}

function* sectorsOf(change) {
  if (change.kind === "truncate") return yield change
  for (let done = 0; done < change.bytes.length; ) {
    const at = change.at + done
    const bytes = change.bytes.subarray(done, done + SECTOR_BYTES - (at % SECTOR_BYTES))
    yield { kind: "write", at, bytes }
    done += bytes.length
  }
}

class Disk {
  #folder = tempFolder()
  #record = join(this.#folder, "record")
  #server
  /** Each file as it was when the power last came on. */
  #contents

  constructor(server) {
    this.#server = server
    this.#contents = this.#read()
  }

  #read() {
    const paths = FILES.map((name) => join(this.#server.data, name))
    return paths.map((path) => (existsSync(path) ? readFileSync(path) : Buffer.alloc(0)))
  }

  /** Starts the server, on a new port so that no connection to the last one is tried. */
  boot() {
    this.#server.port = 0
    return this.#server.start({ LD_PRELOAD: shim, TEST_DISK: this.#folder })
  }

  /** Sets one of the switches that disk.c lists. */
  set(name, isOn) {
    if (isOn) writeFileSync(join(this.#folder, name), "")
    else rmSync(join(this.#folder, name), { force: true })
  }

  /** When the main file was last written, which only a checkpoint does. */
  get checkpointedAt() {
    return statSync(join(this.#server.data, FILES[0]), { bigint: true }).mtimeNs
  }

  /** Checks that the shim missed no change. That holds only if the server died at a sync, or idle. */
  assertRecordIsWhole() {
    const images = this.#contents.map((bytes) => new Image(bytes))
    for (const event of eventsIn(readFileSync(this.#record))) if (!event.kind.endsWith("sync")) images[event.file].apply(event)
    this.#read().forEach((bytes, file) => assert.ok(bytes.equals(images[file].bytes), `${FILES[file]} changed unrecorded`))
  }

  /**
   * Kills the server, and leaves in its files what was synced and about `share` of the other changes, some of them torn.
   * Returns how many changes to each file were not synced.
   */
  async cutPower(random, share) {
    await this.#server.kill()
    const events = [...eventsIn(readFileSync(this.#record))]
    const [db, wal] = FILES.map((name, file) => {
      const own = events.filter((event) => event.file === file)
      const syncs = own.filter(({ kind }) => kind.endsWith("sync"))
      const image = new Image(this.#contents[file])
      let unsynced = 0
      for (const change of own.filter(({ kind }) => !kind.endsWith("sync"))) {
        // As on Linux, a later sync does not make up for one that failed.
        const isSynced = syncs.find(({ at }) => at > change.position)?.kind === "sync"
        if (!isSynced) unsynced++
        if (isSynced || random() < share) image.apply(change)
        else if (share > 0 && random() < 0.5) for (const sector of sectorsOf(change)) if (random() < 0.5) image.apply(sector)
      }
      this.#contents[file] = image.bytes
      writeFileSync(join(this.#server.data, name), image.bytes)
      return unsynced
    })
    rmSync(this.#record)
    return { db, wal }
  }
}

/** A server with an empty database, stopped. `disk.boot()` starts it. */
export async function serverOnDisk(t) {
  const server = await startServer(t)
  await server.kill("SIGTERM")
  return { server, disk: new Disk(server) }
}
