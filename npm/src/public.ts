// All that `wakeline` and `wakeline/slim` share.

export type { BranchOptions, CallOptions, RawOptions } from "./calls.js"
export type { AppendOptions, Client, ConnectOptions, EventsOptions, ReadOptions, ReadRunOptions } from "./client.js"
export type { CapabilitySource } from "./driver.js"
export type { Entry, Page } from "./entries.js"
export { WakelineError } from "./errors.js"
export type {
  Access,
  Appended,
  Compacted,
  ConnectionState,
  Cursor,
  Deleted,
  ErrorCode,
  ErrorFields,
  Info,
  LeaseOptions,
  Leased,
  Limits,
  Minted,
  NewEntry,
  Order,
  Outcome,
  Progress,
  Resync,
  Rewind,
  RunChanges,
  RunInfo,
  RunList,
  Scope,
  Status,
  Stored,
} from "./generated/wire.js"
export type {
  Checkpoint,
  DeleteSnapshotOptions,
  FencedOptions,
  PutSnapshotOptions,
  Snapshot,
  SnapshotOptions,
  WriteOptions,
} from "./history.js"
export type { Producer, ProducerOptions } from "./producer.js"
export type { Runs, RunsSnapshot, RunsWatch, WatchRunsOptions } from "./runs.js"
export type { SubscribeOptions, Subscription } from "./subscription.js"
export { type Socket, type SocketEvents, type Transport, type TransportOptions, createTransport } from "./transport.js"
export type { Watchable } from "./watchable.js"
