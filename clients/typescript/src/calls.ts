/** Records the calls of an agent's own tools, makes them wait for approval, and replays them. */

import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { types } from "node:util";
import { type Client, WAIT_SECONDS_MAX } from "./client.js";
import { badInput, describe, JobledgerError, messageOf, storable, warn } from "./errors.js";
import { parse, stringify } from "./json.js";
import { LEASE_MS, withLease } from "./lease.js";
import type { Abortable, Fields, Schemas } from "./types.js";

/** Telling the server that a caller has left is a courtesy, since it also notices by itself. */
const LEAVE_MS_MAX = 1000;

/** The sessions of the calls within whose functions this code runs. */
const enclosing = new AsyncLocalStorage<(string | undefined)[]>();

type Call = Schemas["Call"];
type Outcome = Omit<Fields<"FinishCall">, "job_id">;

/** Which conversation the calls belong to. */
export interface SessionOptions {
  /** The session's id. */
  id?: string;
  /** Gives that session's recorded results in place of the tools', and records nothing. */
  replay?: boolean;
  /** In a replay, the calls may come in any order. */
  anyOrder?: boolean;
}

/** How a tool's calls are recorded. */
export interface ToolOptions {
  /** By default the policy's, which is `required`. It never weakens a declared capability or a policy's rule. */
  approval?: Fields<"OpenCall">["approval"];
  /** What the tool does, for whoever approves. */
  description?: string;
  /** Names what the tool acts on, if its inputs do not. An approval then holds for that alone. */
  target?: string;
  /** Hears the id of a call that has to wait for approval. */
  onWaiting?: (jobId: string) => void;
}

/** For one call. If `signal` aborts while it waits for approval, the next identical call takes its place. */
export interface CallOptions extends Abortable {
  /** Such as the model's id of the call. A repeat under it gives the recorded result, and does no work. */
  key?: string;
}

/** What a tool's function gets beside its inputs. */
export interface CallContext {
  jobId: string;
  /** Aborts if the caller's signal does, or if the call is cancelled in the ledger. */
  signal: AbortSignal;
}

/** A call that gives no result. Its message is written for the model that made the call. */
export class CallError extends Error {
  override name = "CallError";
  readonly jobId: string;
  readonly state: Call["state"];

  constructor(call: Call) {
    super(`${call.tool} ${MEANINGS[call.state]}${call.reason ? `: ${call.reason}` : ""}`);
    this.jobId = call.job_id;
    this.state = call.state;
  }
}

const MEANINGS: Record<Call["state"], string> = {
  refused: "was not called",
  waiting: "was never approved",
  failed: "failed",
  unknown: "was called, and whether it took effect is unknown",
  in_progress: "is being called already",
  started: "is being called already",
  succeeded: "was called already",
};

/** The tool calls of one conversation. */
export class Session {
  readonly #client: Client;
  readonly #options: SessionOptions;
  #cursor: string | undefined;
  #remaining: number | undefined;
  /** Kept, since many frameworks hand a tool's error to the model and go on. */
  #firstError: unknown;
  /** The replayed calls that had a key, whose repeats were not recorded as calls of their own. */
  readonly #keyed = new Map<string, Call>();
  /** Settles when the last replayed call has its answer. Each needs the cursor of the one before. */
  #replayed: Promise<unknown> = Promise.resolve();

  constructor(client: Client, options: SessionOptions = {}) {
    if (options.replay && !options.id)
      throw badInput("a replay needs a session", "give the `id` that was recorded");
    this.#client = client;
    this.#options = options;
  }

  /** In a replay, how many recorded calls have not been made. It is undefined before the first call. */
  get remaining(): number | undefined {
    return this.#remaining;
  }

  /** Ends a replay. It throws if a call differed, even if that was caught, or if a recorded call was not made. */
  async checkReplay(): Promise<void> {
    if (!this.#options.replay) throw badInput("this session is no replay", "make it with `replay: true`");
    await this.#replayed;
    if (this.#firstError) throw this.#firstError;
    if (this.#remaining === 0) return;
    const unmade = this.#remaining === undefined ? "any" : `${this.#remaining}`;
    const message = `the replay did not make ${unmade} of the calls of the session ${this.#options.id}`;
    throw new JobledgerError({ code: "replay-differs", message, hint: "compare it with `ListCalls`" });
  }

  /** Wraps `run`, so that each call is recorded, and is made once, on exactly the inputs that were approved. */
  tool<Inputs extends object, Output>(
    name: string,
    run: (inputs: Inputs, context: CallContext) => Output,
    options: ToolOptions = {},
  ): (inputs: Inputs, options?: CallOptions) => Promise<Awaited<Output>> {
    if (types.isGeneratorFunction(run)) {
      throw badInput("a generator works after its call has ended", "return an array instead");
    }
    return async (inputs, callOptions = {}): Promise<Awaited<Output>> => {
      const inputsJson = stringify(inputs ?? {});
      const call = this.#options.replay
        ? await this.#replay(name, inputsJson, callOptions)
        : await this.#open(name, inputsJson, options, callOptions);
      if (call.state === "succeeded")
        return (call.output_json ? parse(call.output_json) : undefined) as Awaited<Output>;
      if (call.state !== "started") throw new CallError(call);
      const approved = withTypesOf(inputs, parse(call.inputs_json)) as Inputs;
      const sessions = [...(enclosing.getStore() ?? []), this.#options.id];
      const perform = async (context: CallContext) => enclosing.run(sessions, run, approved, context);
      return await this.#perform(call.job_id, callOptions, perform);
    };
  }

  /** The call, once it no longer waits. */
  async #open(
    tool: string,
    inputsJson: string,
    options: ToolOptions,
    { key, signal }: CallOptions,
  ): Promise<Call> {
    const { approval, description, target, onWaiting } = options;
    const fields: Fields<"OpenCall"> = {
      tool,
      inputs_json: inputsJson,
      session: this.#options.id,
      key,
      attempt: randomUUID(),
      approval,
      definition: description === undefined ? undefined : { description },
      lease: `${LEASE_MS}ms`,
      target,
      nested: enclosing.getStore()?.includes(this.#options.id),
    };
    // The first request does not wait, so that the call's id is known at once.
    let call = await this.#client.send("OpenCall", fields, { signal });
    try {
      while (call.state === "waiting") {
        if (fields.job_id !== call.job_id) onWaiting?.(call.job_id);
        fields.job_id = call.job_id;
        call = await this.#client.send("OpenCall", { ...fields, wait: `${WAIT_SECONDS_MAX}s` }, { signal });
      }
      return call;
    } catch (error) {
      const leave = { job_id: call.job_id, attempt: fields.attempt };
      await this.#client
        .send("LeaveCall", leave, { signal: AbortSignal.timeout(LEAVE_MS_MAX) })
        .catch(() => {});
      throw error;
    }
  }

  #perform<T>(jobId: string, { signal }: CallOptions, run: (context: CallContext) => Promise<T>): Promise<T> {
    const renew = (over: AbortSignal) => this.#client.send("RenewCall", { job_id: jobId }, { signal: over });
    return withLease(LEASE_MS, renew, async (lost) => {
      const context = { jobId, signal: signal ? AbortSignal.any([signal, lost]) : lost };
      let output: T;
      try {
        output = await run(context);
      } catch (cause) {
        const error = storable(messageOf(cause));
        // Work that was broken off may have taken effect.
        await this.#finish(jobId, { error, unknown: context.signal.aborted });
        throw cause;
      }
      await this.#finish(jobId, output === undefined ? {} : { output_json: outputJson(output) });
      return output;
    });
  }

  /** Never throws. The work is done, and an error in place of its result would invite the agent to repeat it. */
  async #finish(jobId: string, outcome: Outcome): Promise<void> {
    try {
      await this.#client.send("FinishCall", { job_id: jobId, ...outcome });
    } catch (error) {
      warn(`the outcome of the call ${jobId} is not recorded: ${error}`);
      const isRefused = error instanceof JobledgerError && (error.status === 400 || error.status === 413);
      if (isRefused && !outcome.unknown) {
        await this.#finish(jobId, { unknown: true, error: storable(`its result was refused: ${error}`) });
      }
    }
  }

  #replay(tool: string, inputsJson: string, { key, signal }: CallOptions): Promise<Call> {
    const { id: session = "", anyOrder } = this.#options;
    const answered = this.#replayed.then(async () => {
      if (this.#firstError) throw this.#firstError;
      const identity = JSON.stringify([key, tool, inputsJson]);
      const repeated = this.#keyed.get(identity);
      if (repeated) return repeated;
      const fields = { session, tool, inputs_json: inputsJson, cursor: this.#cursor, any_order: anyOrder };
      const reply = await this.#client.send("ReplayCall", fields, { signal });
      this.#cursor = reply.cursor;
      this.#remaining = reply.remaining;
      if (key) this.#keyed.set(identity, reply.call);
      return reply.call;
    });
    this.#replayed = answered.catch((error) => {
      this.#firstError ??= error;
    });
    return answered;
  }
}

/** The tool has run by now, so a part of its result that JSON cannot hold is recorded as a description. */
function outputJson(output: unknown): string {
  try {
    return stringify(output, (description) => description);
  } catch (error) {
    warn(`a tool's result is recorded by its class alone: ${error}`);
    return stringify(describe(output));
  }
}

/** The `recorded` values, with a bigint, URL, Buffer or Date wherever `original` has one. */
function withTypesOf(original: unknown, recorded: unknown): unknown {
  if (typeof original === "bigint" && Number.isInteger(recorded)) return BigInt(recorded as number);
  if (original instanceof URL && typeof recorded === "string") return new URL(recorded);
  if (Buffer.isBuffer(original) && Array.isArray(Object(recorded).data))
    return Buffer.from(Object(recorded).data);
  if (original instanceof Date && typeof recorded === "string") return new Date(recorded);
  if (typeof original !== "object" || typeof recorded !== "object" || !original || !recorded) return recorded;
  const typed = (member: unknown, name: string | number) => withTypesOf(Reflect.get(original, name), member);
  // An item that an approver added has the type of the first.
  if (Array.isArray(recorded))
    return recorded.map((item, index) => typed(item, index in original ? index : 0));
  return Object.fromEntries(Object.entries(recorded).map(([name, member]) => [name, typed(member, name)]));
}
