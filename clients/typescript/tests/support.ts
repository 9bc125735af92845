/** Real servers for tests, and a proxy that goes wrong on purpose. */

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { Client, type ClientOptions, type Schemas } from "../src/index.js";

/** A server that a test may kill and start again, with the token of the admin `aiko`. */
export class Server {
  readonly folder = mkdtempSync(join(tmpdir(), "jobledger-test-"));
  readonly token: string;
  url = "";
  #process: ChildProcess | undefined;

  constructor(test: TestContext) {
    this.cli("init");
    this.token = this.tokenOf("aiko", "admin");
    test.after(async () => {
      await this.kill();
      rmSync(this.folder, { recursive: true, force: true });
    });
  }

  cli(...words: string[]) {
    const line = ["--json", `--ledger=${this.folder}`, ...words];
    return JSON.parse(execFileSync("jobledger", line, { cwd: this.folder, encoding: "utf8" }));
  }

  write(name: string, text: string): void {
    writeFileSync(join(this.folder, name), text);
  }

  tokenOf(actor: string, role: string): string {
    return this.cli("token", "create", `--actor=${actor}`, `--role=${role}`).token;
  }

  client(options: ClientOptions = {}): Client {
    return new Client({ url: this.url, token: this.token, ...options });
  }

  async start(...options: string[]): Promise<this> {
    const port = this.url ? new URL(this.url).port : 0;
    const line = ["serve", `--ledger=${this.folder}`, `--listen=${port}`, "--log-level=error", ...options];
    const child = spawn("jobledger", line, { stdio: ["ignore", "pipe", "inherit"] });
    this.#process = child;
    for await (const announcement of createInterface(child.stdout)) {
      this.url = announcement.split(" ").at(-1) ?? "";
      return this;
    }
    throw new Error("the server did not start");
  }

  async kill(): Promise<void> {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
    this.#process = undefined;
  }
}

export function serve(test: TestContext): Promise<Server> {
  return new Server(test).start();
}

/** What a proxy does with a request: passes it on, loses its reply, or answers with a status of its own. */
type Fate = "pass" | "lose" | number;

/** The URL of a proxy in front of `server`. */
export async function proxy(
  test: TestContext,
  server: Server,
  fateOf: (request: http.IncomingMessage) => Fate,
): Promise<string> {
  const listener = http.createServer((request, response) => {
    const fate = fateOf(request);
    if (typeof fate === "number") {
      request.resume().on("end", () => response.writeHead(fate).end("<html>"));
      return;
    }
    const { method, headers } = request;
    const onward = http.request(server.url + request.url, { method, headers }, (reply) => {
      if (fate === "lose") reply.resume().on("end", () => response.destroy());
      else reply.pipe(response.writeHead(reply.statusCode ?? 500, reply.headers));
    });
    request.pipe(onward.on("error", () => response.destroy()));
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  test.after(() => listener.close().closeAllConnections());
  return `http://127.0.0.1:${(listener.address() as AddressInfo).port}`;
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

/** A promise, and the function that fulfils it. */
export function deferred<T = void>(): [Promise<T>, (value: T) => void] {
  let fulfil: (value: T) => void = () => {};
  const promise = new Promise<T>((resolve) => {
    fulfil = resolve;
  });
  return [promise, fulfil];
}

/** Starts the run `runId` of a workflow with these steps. */
export function startRun(client: Client, runId: string, steps: object): Promise<Schemas["RunStatus"]> {
  return client.send("StartRun", { run_id: runId, definition: { source: JSON.stringify({ steps }) } });
}
