// All that `wakeline` and `wakeline/slim` share.

export type { BranchOptions, CallOptions, RawOptions } from "./calls.js"
export type { AppendOptions, Client, ConnectOptions, EventsOptions, Page, ReadOptions, ReadRunOptions } from "./client.js"
export type { CapabilitySource } from "./driver.js"
export type { Entry } from "./entries.js"
export { WakelineError } from "./errors.js"
export type {
  Access,
  Appended,
  ConnectionState,
  Cursor,
  ErrorCode,
  ErrorFields,
  Info,
  Limits,
  Minted,
  NewEntry,
  Order,
  Progress,
  RunChanges,
  RunInfo,
  RunList,
  Scope,
  Status,
} from "./generated/wire.js"
export type { Producer, ProducerOptions } from "./producer.js"
export type { Runs, RunsSnapshot, RunsWatch, WatchRunsOptions } from "./runs.js"
export type { SubscribeOptions, Subscription } from "./subscription.js"
export { type Socket, type SocketEvents, type Transport, type TransportOptions, createTransport } from "./transport.js"
export type { Watchable } from "./watchable.js"
