/** A client of a jobledger server. */

export {
  type CallContext,
  CallError,
  type CallOptions,
  Session,
  type SessionOptions,
  type ToolOptions,
} from "./calls.js";
export { Client } from "./client.js";
export { hasCode, JobledgerError } from "./errors.js";
export type { ClientOptions } from "./http.js";
export type { Abortable, Fields, Operation, Reply, Schemas } from "./types.js";
export { type Job, Outage, type WorkerOptions, work } from "./worker.js";
