/** The client: every request of the API, and the loops around those that page, wait or stream. */

import { randomUUID } from "node:crypto";
import { basename, resolve } from "node:path";
import { badInput } from "./errors.js";
import * as files from "./files.js";
import { type ClientOptions, Http, type Request, streamEnded } from "./http.js";
import { stringify } from "./json.js";
import { routes } from "./openapi.js";
import type { Abortable, Fields, Operation, Reply, Schemas } from "./types.js";

/** The server waits no longer in one request. */
export const WAIT_SECONDS_MAX = 50;
const PAGE_ITEMS = 1000;

type Filter<Name extends Operation> = Omit<Fields<Name>, "limit" | "before" | "newest_first">;

/**
 * A client of a server. A request that finds the server away or busy is sent again. Each write has an
 * idempotency `key`, yours or a random one, so that it is recorded once.
 */
export class Client {
  readonly #http: Http;

  constructor(options: ClientOptions = {}) {
    this.#http = new Http(options);
  }

  /** Sends the request that has this `operationId` in /openapi.json. */
  async send<Name extends Operation>(
    name: Name,
    fields: Fields<Name>,
    options: Abortable = {},
  ): Promise<Reply<Name>> {
    if (!Object.hasOwn(routes, name))
      throw badInput(`there is no request ${name}`, "/openapi.json lists them");
    const route: { method: string; path: string; retryField?: string } = routes[name];
    const rest: Record<string, unknown> = { ...(fields as object) };
    const target = route.path.replace(/\{(\w+)\}/g, (_, field: string) => {
      const value = rest[field];
      if (typeof value !== "string" || !value)
        throw badInput(`${name} needs \`${field}\``, "give it as text");
      delete rest[field];
      return encodeURIComponent(value);
    });
    const waitMs = rest.wait ? WAIT_SECONDS_MAX * 1000 : 0;
    const request: Request = { method: route.method, target, waitMs, signal: options.signal };
    if (route.method === "GET") {
      request.target += query(rest);
    } else {
      if (route.retryField) {
        rest[route.retryField] ??= randomUUID();
        request.identity = [route.retryField, String(rest[route.retryField])];
      }
      request.body = stringify(rest);
    }
    return (await this.#http.json(request)) as Reply<Name>;
  }

  /** Every matching job, oldest first. */
  jobs(filter: Filter<"ListJobs"> = {}, options: Abortable = {}): AsyncGenerator<Schemas["ListedJob"]> {
    return this.#pages("ListJobs", filter, options, (page) => page.jobs);
  }

  /** Every matching run, oldest first. */
  runs(filter: Filter<"ListRuns"> = {}, options: Abortable = {}): AsyncGenerator<Schemas["ListedRun"]> {
    return this.#pages("ListRuns", filter, options, (page) => page.runs);
  }

  /** The matching events that are recorded so far, in order. */
  events(filter: Filter<"ListEvents"> = {}, options: Abortable = {}): AsyncGenerator<Schemas["Event"]> {
    return this.#pages("ListEvents", filter, options, (page) => page.events);
  }

  /** The matching events, past and to come, each once and in order, also across a restart of the server. */
  async *follow(
    filter: Fields<"FollowEvents"> = {},
    options: Abortable = {},
  ): AsyncGenerator<Schemas["Event"]> {
    const wanted = { ...filter };
    const request: Request = { method: "GET", target: "", signal: options.signal };
    const retries = this.#http.retries(request);
    for (;;) {
      request.target = `/v1/events/stream${query(wanted)}`;
      try {
        const body = await this.#http.begin(request, retries);
        retries.succeeded();
        for await (const line of linesOf(body)) {
          if (!line.startsWith("data:")) continue;
          const event: Schemas["Event"] = JSON.parse(line.slice("data:".length));
          wanted.after = event.position;
          yield event;
        }
        throw streamEnded();
      } catch (cause) {
        await retries.pauseOrThrow(cause);
      }
    }
  }

  /** What a job or a run's jobs have printed so far, or with `follow` until it has ended or stopped. */
  async *logs(
    id: string,
    options: Abortable & { follow?: boolean } = {},
  ): AsyncGenerator<Reply<"GetLogs">["entries"][number]> {
    const fields: Fields<"GetLogs"> = { id, wait: options.follow ? WAIT_SECONDS_MAX : 0 };
    for (;;) {
      const page = await this.send("GetLogs", fields, options);
      yield* page.entries;
      if (page.done || !(page.more || options.follow)) return;
      fields.after = page.next;
    }
  }

  /** Waits until a run has stopped, or needs an approval or an answer. */
  async wait(runId: string, options: Abortable = {}): Promise<Schemas["RunStatus"]> {
    for (;;) {
      const status = await this.send("AwaitRun", { run_id: runId, wait: WAIT_SECONDS_MAX }, options);
      const needsPerson = [status.approvals, status.questions].some(
        (jobs) => Object.keys(jobs ?? {}).length > 0,
      );
      if (needsPerson || (status.state !== "running" && status.state !== "waiting")) return status;
    }
  }

  /** Stores bytes, or the file or folder at a path. `path` is where it will appear in a job's folder. */
  async store(source: string | Uint8Array, path?: string): Promise<Schemas["FileRef"]> {
    if (typeof source === "string")
      return files.storePath(this.#http, source, path ?? basename(resolve(source)));
    return { path: path ?? "data", ...(await files.storeBytes(this.#http, source)) };
  }

  /** The bytes of a stored file, given its reference or its digest. */
  read(file: Schemas["FileRef"] | string): Promise<Buffer> {
    return files.read(this.#http, typeof file === "string" ? file : file.sha256);
  }

  /** Writes a stored file or folder to its path under `folder`, and returns that. */
  restore(file: Schemas["FileRef"], folder: string): Promise<string> {
    return files.restore(this.#http, file, folder);
  }

  async *#pages<Name extends "ListJobs" | "ListRuns" | "ListEvents", Item>(
    name: Name,
    filter: { after?: number },
    options: Abortable,
    itemsOf: (page: Reply<Name>) => Item[],
  ): AsyncGenerator<Item> {
    const fields = { ...filter, limit: PAGE_ITEMS };
    for (;;) {
      const page = await this.send(name, fields as Fields<Name>, options);
      yield* itemsOf(page);
      const { next } = page as { next: number | null };
      if (next === null) return;
      fields.after = next;
    }
  }
}

function query(fields: object): string {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined && value !== null);
  const pairs = given.map(([name, value]): [string, string] => [name, String(value)]);
  return pairs.length > 0 ? `?${new URLSearchParams(pairs)}` : "";
}

/** The whole lines of a stream. One that a break cut short is dropped. */
async function* linesOf(body: AsyncIterable<Buffer>): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  let partial = "";
  for await (const chunk of body) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    yield* lines;
  }
}
