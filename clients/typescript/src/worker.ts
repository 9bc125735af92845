/** A worker: claims the jobs of a queue, does them, and finishes them. */

import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "./client.js";
import {
  badInput,
  hasCode,
  isTransient,
  JobledgerError,
  messageOf,
  storable,
  traceOf,
  warn,
} from "./errors.js";
import { LEASE_MS, withLease } from "./lease.js";
import * as reports from "./reports.js";
import type { Abortable, Fields, Schemas } from "./types.js";

/** How long one claim waits, and so how soon an idle worker notices that it should stop. */
const WAIT_MS = 1000;
const STOP_SIGNALS = ["SIGINT", "SIGTERM"] as const;

type Result = Omit<Fields<"FinishJob">, "job_id">;
type Handler<Inputs> = (job: Job<Inputs>) => unknown;

/** How a worker works. Once `signal` aborts it claims no more. Without one, SIGINT or SIGTERM does that. */
export interface WorkerOptions extends Abortable {
  /** If the process dies, its jobs are cut off after this long: 30 s by default. */
  leaseMs?: number;
  /** How many jobs it does at once: 1 by default. */
  concurrency?: number;
}

/** Says that the machinery failed rather than the work. It interrupts the run, and costs no rework. */
export class Outage extends Error {
  override name = "Outage";
}

/** A job that this worker holds. */
export class Job<Inputs = Record<string, unknown>> {
  readonly id: string;
  /** The same for a job and for those that replace it, for making side effects idempotent. */
  readonly key: string;
  readonly contract: Record<string, unknown>;
  /** Each file among them has its `path` under `folder`. */
  readonly inputs: Inputs;
  /** Aborts once the job is cancelled, timed out or cut off. */
  readonly signal: AbortSignal;
  /** What you put here is recorded in the contract. A run adds up `tokens` and `cost`. */
  readonly audit: Record<string, unknown> = {};
  #folder: string | undefined;

  constructor(claim: Schemas["Claim"], signal: AbortSignal) {
    this.id = claim.job_id;
    this.key = claim.key;
    this.contract = claim.contract as Record<string, unknown>;
    this.inputs = (claim.inputs ?? this.contract.inputs ?? {}) as Inputs;
    this.signal = signal;
  }

  /** A fresh folder with the job's files. It is removed afterwards. */
  get folder(): string {
    this.#folder ??= mkdtempSync(join(tmpdir(), "jobledger-"));
    return this.#folder;
  }

  /** Where the input file or folder of this name is. */
  path(name: string): string {
    return this.#place(this.inputs, name, "input");
  }

  /** Where the declared file or folder of this name must be written. */
  outputPath(name: string): string {
    const path = this.#place(this.contract.outputs, name, "output");
    mkdirSync(dirname(path), { recursive: true });
    return path;
  }

  /** Removes the folder. The worker does this when the job is over. */
  async cleanUp(): Promise<void> {
    if (this.#folder) await rm(this.#folder, { recursive: true, force: true });
  }

  #place(section: unknown, name: string, kind: string): string {
    const paths = filePaths(section);
    const path = paths.get(name);
    if (path === undefined) {
      throw badInput(
        `the job has no ${kind} file \`${name}\``,
        `it has: ${[...paths.keys()].join(", ") || "none"}`,
      );
    }
    return join(this.folder, path);
  }
}

/**
 * Does the jobs of the capabilities that say `worker: QUEUE`. The handler's value is the job's output, and
 * what it throws fails the job. This settles once the worker has stopped and the jobs in hand are finished.
 */
export async function work<Inputs = Record<string, unknown>>(
  client: Client,
  queue: string,
  handler: Handler<Inputs>,
  options: WorkerOptions = {},
): Promise<void> {
  const { leaseMs = LEASE_MS, concurrency = 1, signal } = options;
  if (!Number.isInteger(concurrency) || concurrency < 1) {
    throw badInput(`a concurrency of ${concurrency} does no work`, "give a whole number, at least 1");
  }
  const stopping = new AbortController();
  function stop(): void {
    stopping.abort();
    // So a second signal ends the process.
    for (const name of STOP_SIGNALS) process.off(name, stop);
    signal?.removeEventListener("abort", stop);
  }
  if (signal?.aborted) return;
  if (signal) signal.addEventListener("abort", stop);
  else for (const name of STOP_SIGNALS) process.on(name, stop);

  const worker = new Worker(client, queue, handler, leaseMs, stopping.signal);
  const loops = Array.from({ length: concurrency }, () => worker.loop().finally(stop));
  for (const ended of await Promise.allSettled(loops)) {
    if (ended.status === "rejected") throw ended.reason;
  }
}

class Worker<Inputs> {
  constructor(
    private readonly client: Client,
    private readonly queue: string,
    private readonly handler: Handler<Inputs>,
    private readonly leaseMs: number,
    private readonly stopping: AbortSignal,
  ) {}

  /** Does one job after another. A claim is never aborted, since the server may just have granted it. */
  async loop(): Promise<void> {
    while (!this.stopping.aborted) {
      const lease = `${Math.round(this.leaseMs)}ms`;
      const fields = { queue: this.queue, wait: `${WAIT_MS}ms`, lease, key: randomUUID() };
      const { claim } = await this.persist(() => this.client.send("ClaimJob", fields)).catch((error) => {
        if (error instanceof Outage) return { claim: null };
        throw error;
      });
      if (!claim) continue;
      await withLease(
        this.leaseMs,
        (signal) => this.client.send("Heartbeat", { job_id: claim.job_id }, { signal }),
        async (lost) => this.finish(claim.job_id, await this.perform(claim, lost)),
      );
    }
  }

  private async perform(claim: Schemas["Claim"], lost: AbortSignal): Promise<Result> {
    const job = new Job<Inputs>(claim, lost);
    const patterns = claim.reports ?? {};
    const hasReports = Object.keys(patterns).length > 0;
    try {
      for (const file of claim.files ?? []) await this.persist(() => this.client.restore(file, job.folder));
      const before = hasReports ? await reports.leftovers(job.folder, patterns) : undefined;
      let output: unknown;
      try {
        output = await this.handler(job);
      } finally {
        if (Object.keys(job.audit).length > 0) {
          await this.persist(() => this.client.send("Heartbeat", { job_id: job.id, audit: job.audit }));
        }
      }
      const files = await this.store(job, filePaths(job.contract.outputs));
      const logs = before ? await this.store(job, await reports.written(job.folder, patterns, before)) : {};
      return { reason: "the work is done", output, files, logs };
    } catch (cause) {
      warn(`${job.id} failed: ${traceOf(cause)}`);
      return failure(cause);
    } finally {
      await job.cleanUp().catch((cause) => warn(`cannot remove the folder of ${job.id}: ${cause}`));
    }
  }

  private async store(
    job: Job<Inputs>,
    paths: Map<string, string>,
  ): Promise<Record<string, Schemas["FileRef"]>> {
    const stored: [string, Schemas["FileRef"]][] = [];
    for (const [name, path] of paths) {
      const source = join(job.folder, path);
      if (!existsSync(source)) throw new Error(`the job did not write ${path} in its folder`);
      stored.push([name, await this.persist(() => this.client.store(source, path))]);
    }
    return Object.fromEntries(stored);
  }

  /** Hands in a result. One that cannot be sent or is refused fails the job, and not the worker. */
  private async finish(jobId: string, result: Result): Promise<void> {
    const fields = { ...result, job_id: jobId, key: randomUUID() };
    try {
      await this.persist(() => this.client.send("FinishJob", fields));
    } catch (error) {
      const isUnauthorized = error instanceof JobledgerError && error.status === 401;
      if (error instanceof Outage || isUnauthorized) throw error;
      warn(`the result of ${jobId} was refused: ${error}`);
      if (!result.failure && !hasCode(error, "lease-lost", "not-holder"))
        await this.finish(jobId, failure(error));
    }
  }

  /** An outage of the server must not lose work that is done, nor pass for a failure of it. */
  private async persist<T>(attempt: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await attempt();
      } catch (cause) {
        if (!isTransient(cause)) throw cause;
        if (this.stopping.aborted) throw new Outage(String(cause), { cause });
        warn(`still trying: ${cause}`);
        await sleep(WAIT_MS);
      }
    }
  }
}

function failure(cause: unknown): Result {
  const machinery = cause instanceof Outage;
  return {
    reason: machinery ? "the machinery failed" : "the work failed",
    failure: { message: storable(messageOf(cause)), log: storable(traceOf(cause)), machinery },
  };
}

/** The path of each file in a contract's `inputs` or `outputs`, by its name. */
function filePaths(section: unknown): Map<string, string> {
  const paths = new Map<string, string>();
  for (const [name, file] of Object.entries(section ?? {})) {
    if (typeof file?.path === "string") paths.set(name, file.path);
  }
  return paths;
}
