/** HTTP over kept connections, with retries. */

import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { isIPv4 } from "node:net";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { badInput, isTransient, JobledgerError } from "./errors.js";
import type { Abortable } from "./types.js";

/** Shorter than the server's, so that no request goes out on a connection that it is closing. */
const IDLE_MS_MAX = 4000;
const PAUSE_MS_MAX = 1000;
/** A larger body is announced first. A refusal that came while it was being sent would look like an outage. */
const UNANNOUNCED_BYTES_MAX = 256 << 10;
/** Some proxies never answer an announcement. */
const CONTINUE_MS_MAX = 1000;
/** With these, a proxy says that it is busy or gave up waiting. */
const PROXY_STATUSES = [429, 502, 503, 504];

/** How to reach a ledger. */
export interface ClientOptions {
  /** A server, or several that share one ledger. By default, JOBLEDGER. */
  url?: string | string[];
  /** By default, JOBLEDGER_TOKEN. */
  token?: string;
  /** The path of a private certificate to trust. By default, JOBLEDGER_CA. */
  ca?: string;
  /** How long a connection may be silent, beyond what a request asks the server to wait: 60 s by default. */
  timeoutMs?: number;
  /** How long a request is sent again while the server is away or busy: 30 s by default. */
  retryMs?: number;
  /** Makes the connections, such as through a proxy. */
  agent?: http.Agent;
}

/** JSON text, or a way to read an upload from its start. */
type Body = string | { size: number; open: () => Readable };

/** A request that is safe to repeat. */
export interface Request extends Abortable {
  method: string;
  target: string;
  body?: Body;
  /** How long the server may wait before it answers. */
  waitMs?: number;
  /** The field and value that make a write safe to repeat. */
  identity?: [string, string];
}

/** The connection failed, or a proxy gave up. */
class Broken extends Error {}

/** The servers of one ledger. Any number of requests may be under way at once. */
export class Http {
  readonly #servers: URL[];
  readonly #token: string;
  readonly #ca: Buffer | undefined;
  readonly #timeoutMs: number;
  readonly #retryMs: number;
  readonly #agents: Record<string, http.Agent>;
  #current = 0;

  constructor(options: ClientOptions) {
    const urls = [options.url ?? process.env.JOBLEDGER ?? []].flat();
    this.#token = (options.token ?? process.env.JOBLEDGER_TOKEN ?? "").trim();
    if (urls.length === 0 || !this.#token) {
      throw badInput("a client needs a URL and a token", "give both, or set JOBLEDGER and JOBLEDGER_TOKEN");
    }
    if (!/^[!-~]+$/.test(this.#token)) {
      throw badInput(
        "the token holds characters that no token has",
        "use what `jobledger token create` printed",
      );
    }
    this.#servers = urls.map(serverAt);
    const ca = options.ca ?? process.env.JOBLEDGER_CA;
    this.#ca = ca ? readFileSync(ca) : undefined;
    this.#timeoutMs = options.timeoutMs ?? 60_000;
    this.#retryMs = options.retryMs ?? 30_000;
    const kept = { keepAlive: true, timeout: IDLE_MS_MAX };
    this.#agents = {
      "http:": options.agent ?? new http.Agent(kept),
      "https:": options.agent ?? new https.Agent(kept),
    };
  }

  /** The reply's JSON. The ledger holds only numbers that a `number` can, so the built-in parser is exact. */
  json(request: Request): Promise<unknown> {
    return this.exchange(request, async (body) => {
      const reply = await text(body);
      try {
        return JSON.parse(reply);
      } catch {
        throw notLedger("the answer is not JSON");
      }
    });
  }

  /** Sends `request` until `read` has had the whole body of a successful reply. */
  async exchange<T>(request: Request, read: (body: AsyncIterable<Buffer>) => Promise<T>): Promise<T> {
    const retries = this.retries(request);
    for (;;) {
      try {
        return await read(await this.begin(request, retries));
      } catch (cause) {
        await retries.pauseOrThrow(cause);
      }
    }
  }

  /** A fresh count of the tries of `request`. */
  retries(request: Request): Retries {
    return new Retries(request, this.#retryMs);
  }

  /** One try, as far as the head of a successful reply. After a failure, the next server gets the next try. */
  async begin(request: Request, retries: Retries): Promise<AsyncIterable<Buffer>> {
    const index = this.#current;
    const wasInDoubt = retries.mayHaveArrived;
    try {
      const reply = await this.#send(this.#servers[index] as URL, request, retries);
      const status = reply.statusCode ?? 0;
      if (status < 300) return chunksOf(reply);
      const error = refusal(status, await text(chunksOf(reply)));
      // The ledger's own 503 says that nothing was written.
      if (error instanceof JobledgerError && status === 503) retries.mayHaveArrived = wasInDoubt;
      throw error;
    } catch (cause) {
      if (cause instanceof Broken || isTransient(cause)) this.#current = (index + 1) % this.#servers.length;
      throw cause;
    }
  }

  #send(server: URL, request: Request, retries: Retries): Promise<http.IncomingMessage> {
    const { method, target, body = "", waitMs = 0, signal } = request;
    signal?.throwIfAborted();
    const isJson = typeof body === "string";
    const size = isJson ? Buffer.byteLength(body) : body.size;
    const isLarge = size > UNANNOUNCED_BYTES_MAX;
    const options = {
      method,
      // Given apart from the URL, which would resolve an id such as `..`.
      path: server.pathname.replace(/\/$/, "") + target,
      headers: {
        authorization: `Bearer ${this.#token}`,
        "content-type": isJson ? "application/json" : "application/octet-stream",
        "content-length": size,
        ...(isLarge && { expect: "100-continue" }),
      },
      agent: this.#agents[server.protocol],
      timeout: this.#timeoutMs + waitMs,
      ca: this.#ca,
      signal,
    };
    return new Promise((resolve, reject) => {
      const sent = (server.protocol === "https:" ? https : http).request(server, options, resolve);
      sent.on("timeout", () => sent.destroy(new Error("the server is silent")));
      sent.on("finish", () => {
        retries.mayHaveArrived = true;
      });
      sent.on("error", (cause: NodeJS.ErrnoException) => {
        const message = `cannot use ${server.origin}: ${cause.message || cause.code}`;
        const isUntrusted =
          sent.socket && "authorizationError" in sent.socket && sent.socket.authorizationError;
        reject(
          isUntrusted
            ? badInput(message, "for a private certificate, give `ca`")
            : new Broken(message, { cause }),
        );
      });
      if (isLarge) whenWelcome(sent, () => writeBody(sent, body, reject));
      else writeBody(sent, body, reject);
    });
  }
}

/** Decides, for one request, whether to try again. */
export class Retries {
  mayHaveArrived = false;
  readonly #request: Request;
  readonly #retryMs: number;
  #failingSince: number | undefined;
  #pauseMs = 0;

  constructor(request: Request, retryMs: number) {
    this.#request = request;
    this.#retryMs = retryMs;
  }

  /** A stream gets the whole time anew after each break. It still pauses, lest the breaks be constant. */
  succeeded(): void {
    this.#failingSince = undefined;
    this.#pauseMs = 100;
  }

  /** Returns when it is time for the next try, or throws if there is to be none. */
  async pauseOrThrow(cause: unknown): Promise<void> {
    const { signal, identity } = this.#request;
    signal?.throwIfAborted();
    if (!(cause instanceof Broken || isTransient(cause))) throw cause;
    this.#failingSince ??= performance.now();
    if (performance.now() - this.#failingSince >= this.#retryMs) {
      if (this.mayHaveArrived && identity) {
        const [field, value] = identity;
        const message = `no answer came: ${(cause as Error).message}`;
        const hint = `it is safe to send it again with the ${field} "${value}"`;
        throw new JobledgerError({ code: "outcome-unknown", message, hint, [field]: value }, { cause });
      }
      if (!(cause instanceof Broken)) throw cause;
      const hint = "check the URL, and that `jobledger serve` is running";
      throw new JobledgerError({ code: "unreachable", message: cause.message, hint }, { cause });
    }
    await sleep(this.#pauseMs * (0.5 + Math.random() / 2));
    this.#pauseMs = Math.min(2 * this.#pauseMs + 20, PAUSE_MS_MAX);
  }
}

/** The error for a stream that the server ended. */
export function streamEnded(): Error {
  return new Broken("the server closed the stream");
}

/** Calls `write` once the server asks for the body that was announced, and never if it refuses first. */
function whenWelcome(sent: http.ClientRequest, write: () => void): void {
  const timer = setTimeout(proceed, CONTINUE_MS_MAX);
  function proceed(): void {
    stopWaiting();
    write();
  }
  function refused(reply: http.IncomingMessage): void {
    stopWaiting();
    // The connection still owes the body, so it cannot be kept.
    reply.on("end", () => sent.destroy());
  }
  function stopWaiting(): void {
    clearTimeout(timer);
    sent.off("continue", proceed).off("response", refused);
  }
  sent.on("continue", proceed).on("response", refused).on("close", stopWaiting);
}

/** Sends a body. `fail` hears why an upload could not be read, which is no fault of the connection. */
function writeBody(sent: http.ClientRequest, body: Body, fail: (cause: Error) => void): void {
  if (typeof body === "string") {
    sent.end(body);
    return;
  }
  const source = body.open();
  source.on("error", (cause) => {
    fail(cause);
    sent.destroy();
  });
  sent.on("close", () => source.destroy());
  source.pipe(sent);
}

/** A reply's body, whose failures are told apart from those of whoever reads it. */
async function* chunksOf(reply: http.IncomingMessage): AsyncGenerator<Buffer> {
  try {
    yield* reply;
  } catch (cause) {
    throw new Broken("the connection ended before the reply did", { cause });
  }
}

function refusal(status: number, body: string): Error {
  try {
    const { error } = JSON.parse(body);
    if (typeof error.code === "string" && typeof error.hint === "string") {
      return new JobledgerError(error, { status });
    }
  } catch {
    // Something in front of the ledger answered.
  }
  const message = `the answer was ${status}`;
  if (status === 413) {
    const hint = "raise the limit of the proxy in front of the server, or send less";
    return new JobledgerError({ code: "too-large", message: `${message}, from a proxy`, hint }, { status });
  }
  return PROXY_STATUSES.includes(status) ? new Broken(`${message}, from a proxy`) : notLedger(message);
}

function notLedger(message: string): JobledgerError {
  return badInput(`${message}, and not from a jobledger`, "check the URL");
}

function serverAt(url: string): URL {
  const server = URL.canParse(url) ? new URL(url) : undefined;
  if (server?.username || server?.password) {
    throw badInput("the server's URL holds a user or a password", "give the token apart");
  }
  const host = server?.hostname ?? "";
  const isLoopback = host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
  if (server?.protocol === "https:" || (server?.protocol === "http:" && isLoopback)) return server;
  const hint = "plain http is for loopback only; for a folder, start `jobledger serve` on it";
  throw badInput(`the server's URL must start with https://, not be ${JSON.stringify(url)}`, hint);
}
