/** What the client throws. */

import type { Schemas } from "./types.js";

/** What went wrong and what to do next. Tell errors apart by `code`, never by their wording. */
export class JobledgerError extends Error {
  override name = "JobledgerError";
  readonly code: Schemas["Code"];
  readonly hint: string;
  /** Facts such as `current_revision` or `paths`. */
  readonly fields: Record<string, unknown>;
  /** The HTTP status, if a server refused the request. */
  readonly status: number | undefined;

  constructor(body: Schemas["ErrorBody"], options: ErrorOptions & { status?: number } = {}) {
    const { code, message, hint, ...fields } = body;
    super(hint ? `${message} (hint: ${hint})` : message, options);
    this.code = code;
    this.hint = hint;
    this.fields = fields;
    this.status = options.status;
  }
}

/** Whether `error` is a `JobledgerError` with one of the `codes`. */
export function hasCode(error: unknown, ...codes: Schemas["Code"][]): error is JobledgerError {
  return error instanceof JobledgerError && codes.includes(error.code);
}

/** Whether the server is away or busy, so that the same request may succeed later. */
export function isTransient(error: unknown): boolean {
  return (
    (error instanceof JobledgerError && error.status === 503) ||
    hasCode(error, "unreachable", "outcome-unknown")
  );
}

export function badInput(message: string, hint: string): JobledgerError {
  return new JobledgerError({ code: "bad-input", message, hint });
}

/** Keeps a failure's text a small part of its event. */
const TEXT_CHARS_MAX = 4000;

/** Text that the ledger takes: not too long, and with no half of a character. */
export function storable(text: string): string {
  return Buffer.from(text.slice(0, TEXT_CHARS_MAX)).toString();
}

/** Reports what the caller cannot act on, as a process warning. */
export function warn(message: string): void {
  process.emitWarning(message, "JobledgerWarning");
}

/** A primitive as text, and anything else by its class alone, since an object such as `Headers` holds secrets. */
export function describe(value: unknown): string {
  if (Object(value) !== value) return String(value);
  return `<${Object.getPrototypeOf(value)?.constructor?.name ?? "Object"}>`;
}

/** Only the message of what was thrown, whose other fields may be a whole request with its headers. */
export function messageOf(cause: unknown): string {
  if (cause instanceof Error) return String(cause);
  const { message } = Object(cause);
  return typeof message === "string" ? message : describe(cause);
}

/** A cause may lead back to itself. */
const CAUSES_MAX = 10;

/** The stacks of what was thrown and of its causes, and none of their other fields. */
export function traceOf(thrown: unknown): string {
  const stacks: string[] = [];
  for (let cause = thrown; stacks.length < CAUSES_MAX; ) {
    stacks.push((cause instanceof Error && cause.stack) || messageOf(cause));
    cause = Object(cause).cause;
    if (cause === undefined) break;
  }
  return stacks.join("\ncaused by ");
}
