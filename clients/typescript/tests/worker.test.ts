import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { type Client, type Job, Outage, type WorkerOptions, work } from "../src/index.js";
import { deferred, proxy, serve, startRun } from "./support.js";

/** Runs `body` while a worker does the jobs of the queue `q`. */
async function withWorker<T>(
  client: Client,
  handler: (job: Job) => unknown,
  body: () => Promise<T>,
  options: WorkerOptions = {},
): Promise<T> {
  const stop = new AbortController();
  const working = work(client, "q", handler, { ...options, signal: stop.signal });
  try {
    return await Promise.race([body(), working.then(() => assert.fail("the worker stopped"))]);
  } finally {
    stop.abort();
    await working;
  }
}

test("a worker gets its files, and hands back output, files, reports and audit", async (t) => {
  const server = await serve(t);
  const admin = server.client();
  const text = await admin.store(Buffer.from("sea and sky"), "text.txt");
  const step = { worker: "q", with: { text: "$" + "{{ inputs.text }}" }, files: { table: "out/table.txt" } };
  const source = JSON.stringify({
    inputs: { text: "file" },
    steps: { count: { ...step, reports: { junit: "**/t-*.xml" } } },
  });
  await admin.send("StartRun", { run_id: "r", definition: { source }, inputs: { text } });
  let folder = "";
  function count(job: Job) {
    folder = job.folder;
    const words = fs.readFileSync(job.path("text"), "utf8").split(" ");
    fs.writeFileSync(job.outputPath("table"), words.join("\n"));
    for (const name of ["t-1.xml", "out/t-2.xml"]) {
      fs.writeFileSync(join(folder, name), `<testsuite><testcase name="${name}"/></testsuite>`);
    }
    job.audit.tokens = 7;
    return { words: words.length };
  }
  const run = await withWorker(server.client({ token: server.tokenOf("w", "worker:q") }), count, () =>
    admin.wait("r"),
  );
  assert.equal(run.state, "succeeded");
  const { outcome } = await admin.send("GetStatus", { job_id: "r.count.1" });
  assert.equal(Reflect.get(Object(outcome?.output), "words"), 3);
  assert.deepEqual(Object.keys(outcome?.logs ?? {}), ["junit.1", "junit.2"]);
  assert.equal((await admin.read(outcome?.files?.table ?? "")).toString(), "sea\nand\nsky");
  assert.equal(Object(await admin.send("GetContract", { job_id: "r.count.1" })).audit.tokens, 7);
  assert.equal(fs.existsSync(folder), false);
});

test("whatever goes wrong with a job fails that job, and not the worker", async (t) => {
  const server = await serve(t);
  const admin = server.client();
  const url = await proxy(t, server, (request) =>
    Number(request.headers["content-length"]) > 50_000 ? 413 : "pass",
  );
  const cases: Record<string, [() => unknown, RegExp]> = {
    throws: [() => Promise.reject(new RangeError("half \ud83d")), /RangeError: half/],
    nothing: [() => Promise.reject(undefined), /undefined/],
    request: [() => Promise.reject(new Error("no", { cause: { message: "401", token: "hush" } })), /no/],
    unfit: [() => ({ n: "three" }), /\/output\/n/],
    nan: [() => ({ n: Number.NaN }), /NaN at \/output\/n/],
    large: [() => ({ n: 1, text: "x".repeat(60_000) }), /413/],
    outage: [() => Promise.reject(new Outage("no GPU")), /no GPU/],
  };
  await withWorker(
    server.client({ url }),
    (job) => cases[job.id.split(".")[0] ?? ""]?.[0](),
    async () => {
      for (const [name, [, message]] of Object.entries(cases)) {
        await startRun(admin, name, { a: { worker: "q", output: { n: "integer" } } });
        assert.notEqual((await admin.wait(name)).state, "succeeded");
        const failure = (await admin.send("GetStatus", { job_id: `${name}.a.1` })).outcome?.failure;
        assert.match(failure?.message ?? "", message);
        assert.doesNotMatch(JSON.stringify(failure), /hush/);
        assert.equal(failure?.machinery ?? false, name === "outage");
      }
    },
  );
});

test("a worker runs all that it claims at once", async (t) => {
  const client = (await serve(t)).client();
  const [allIn, release] = deferred();
  let count = 0;
  const handler = () => (++count === 40 ? release() : allIn);
  const runs = Array.from({ length: 40 }, (_, n) => `r${n}`);
  for (const run of runs) await startRun(client, run, { a: { worker: "q" } });
  const body = () => Promise.all(runs.map(async (run) => (await client.wait(run)).state));
  assert.deepEqual(
    new Set(await withWorker(client, handler, body, { concurrency: 40 })),
    new Set(["succeeded"]),
  );
});

test("a heartbeat tells a job that it is cancelled", async (t) => {
  const client = (await serve(t)).client();
  const [heard, hear] = deferred<unknown>();
  await startRun(client, "r", { a: { worker: "q" } });
  async function handler(job: Job) {
    const aborted = once(job.signal, "abort");
    await client.send("CancelRun", { run_id: "r", reason: "enough" });
    await aborted;
    hear(job.signal.reason.code);
  }
  assert.equal(await withWorker(client, handler, () => heard, { leaseMs: 6000 }), "lease-lost");
});

test("a result outlasts a kill of the server", async (t) => {
  const server = await serve(t);
  const [killed, announce] = deferred();
  await startRun(server.client(), "r", { a: { worker: "q" } });
  async function body() {
    await killed;
    await once(process, "warning");
    await server.start();
    return server.client().wait("r");
  }
  const handler = () =>
    server
      .kill()
      .then(announce)
      .then(() => 42);
  assert.equal((await withWorker(server.client({ retryMs: 0 }), handler, body)).steps.a?.output, 42);
});

test("a worker that may not claim says so", async (t) => {
  const server = await serve(t);
  await assert.rejects(
    work(server.client({ token: server.tokenOf("w", "worker:other") }), "q", () => {}),
    { code: "missing-role" },
  );
});

test("on SIGTERM a worker finishes the job in hand, and its process ends", async (t) => {
  const server = await serve(t);
  await startRun(server.client(), "r", { a: { worker: "q" } });
  const program = `import { Client, work } from "${new URL("../src/index.js", import.meta.url)}";
    await work(new Client(), "q", () => new Promise((done) => {
      process.once("SIGTERM", () => done("finished"));
      process.kill(process.pid, "SIGTERM");
    }));`;
  const env = { JOBLEDGER: server.url, JOBLEDGER_TOKEN: server.token };
  const child = spawn(process.execPath, ["--input-type=module", "--eval", program], {
    env,
    stdio: "inherit",
  });
  assert.deepEqual(await once(child, "exit"), [0, null]);
  assert.equal((await server.client().wait("r")).steps.a?.output, "finished");
});
