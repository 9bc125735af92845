import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { Client, hasCode } from "../src/index.js";
import { collect, proxy, Server, serve, startRun } from "./support.js";

const job = (job_id: string) => ({ job_id, capability: "label", reason: "new" });

test("requests are typed, and a refusal has its code and facts", async (t) => {
  const client = (await serve(t)).client();
  const job_id = "潮#1";
  assert.equal((await client.send("CreateJob", job(job_id))).phase, "draft");
  const change = {
    job_id,
    layer: "materializer",
    expected_revision: 1,
    reason: "r",
    set: { "/inputs/n": 1 },
  };
  await client.send("AppendChange", change);
  const error = await client.send("AppendChange", change).catch((error) => error);
  assert.ok(hasCode(error, "revision-conflict"));
  assert.deepEqual([error.status, error.fields.current_revision], [409, 2]);
  // @ts-expect-error The field is misspelt.
  await assert.rejects(client.send("GetStatus", { jobid: job_id }), { code: "bad-input" });
  const rounded = client.send("CreateJob", { ...job("k"), inputs: { id: 2n ** 63n + 1n } });
  await assert.rejects(rounded, { code: "unsafe-integer" });
});

test("a token goes over plain HTTP only to loopback", () => {
  for (const url of [
    "http://ledger.invalid",
    "http://127.0.0.1.invalid",
    "https://me:secret@ledger.invalid",
    ".",
  ]) {
    assert.throws(() => new Client({ url, token: "t" }), { code: "bad-input" });
  }
});

test("a private certificate is trusted only when it is named", async (t) => {
  const server = new Server(t);
  const request =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem";
  const subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", `${request} ${subject}`.split(" "), { cwd: server.folder, stdio: "ignore" });
  const ca = join(server.folder, "cert.pem");
  await server.start(`--tls-cert=${ca}`, `--tls-key=${join(server.folder, "key.pem")}`);
  await assert.rejects(server.client().send("GetCaller", {}), { code: "bad-input", hint: /`ca`/ });
  assert.equal((await server.client({ ca }).send("GetCaller", {})).actor, "aiko");
});

test("a write whose reply is lost is recorded once", async (t) => {
  const server = await serve(t);
  const fates = ["lose", 502, "lose"] as const;
  let tries = 0;
  const client = server.client({ url: await proxy(t, server, () => fates[tries++] ?? "pass") });
  assert.equal((await client.send("CreateJob", job("j"))).contract_revision, 1);
  assert.equal((await collect(client.events({ id: "j" }))).length, 1);
});

test("a client that gives up says whether the write may have arrived", async (t) => {
  const server = await serve(t);
  const lossy = server.client({ url: await proxy(t, server, () => "lose"), retryMs: 0 });
  const error = await lossy.send("CreateJob", job("j")).catch((error) => error);
  assert.ok(hasCode(error, "outcome-unknown"));
  const again = await server.client().send("CreateJob", { ...job("j"), key: String(error.fields.key) });
  assert.equal(again.contract_revision, 1);
  await server.kill();
  await assert.rejects(server.client({ retryMs: 0 }).send("CreateJob", job("k")), { code: "unreachable" });
});

test("a large body that is refused unread is not taken for an outage", async (t) => {
  const refusing = createServer((socket) => {
    socket.once("data", () =>
      socket.end("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n", () => socket.destroy()),
    );
  });
  await once(refusing.listen(0, "127.0.0.1"), "listening");
  t.after(() => refusing.close());
  const url = `http://127.0.0.1:${(refusing.address() as AddressInfo).port}`;
  const large = Buffer.alloc(20 << 20, "x");
  await assert.rejects(new Client({ url, token: "t", retryMs: 0 }).store(large), { code: "too-large" });
  const client = (await serve(t)).client();
  assert.ok(large.equals(await client.read(await client.store(large))));
});

test("a server that is away gives way to the next", async (t) => {
  const server = await serve(t);
  const client = server.client({ url: [await proxy(t, server, () => 503), server.url] });
  assert.equal((await client.send("GetCaller", {})).actor, "aiko");
});

test("a list goes on past its first page", async (t) => {
  const client = (await serve(t)).client();
  const ids = Array.from({ length: 1001 }, (_, n) => `j${n}`);
  for (const part of [ids.slice(0, 500), ids.slice(500)]) {
    await client.send("CommitCommands", {
      commands: part.map((id) => ({ type: "create" as const, ...job(id) })),
    });
  }
  assert.deepEqual(
    (await collect(client.jobs())).map((listed) => listed.job_id),
    ids,
  );
});

test("the event stream has no gap and no repeat across a kill, and ends with its signal", async (t) => {
  const server = await serve(t);
  const client = server.client();
  const stop = new AbortController();
  const events = client.follow({ type: "created" }, stop);
  await client.send("CreateJob", job("a"));
  assert.equal((await events.next()).value.job_id, "a");
  await server.kill();
  server.cli("create", "b", "--capability=label", "--reason=new");
  const next = events.next();
  await server.start();
  assert.equal((await next).value.job_id, "b");
  const last = events.next();
  stop.abort();
  await assert.rejects(last, { name: "AbortError" });
});

test("a run can be awaited, and its logs followed", async (t) => {
  const client = (await serve(t)).client();
  await startRun(client, "r", { greet: { run: ["echo", "hello"] } });
  const entries = await collect(client.logs("r", { follow: true }));
  assert.match(JSON.stringify(entries), /hello\\n/);
  assert.equal((await client.wait("r")).state, "succeeded");
  await startRun(client, "held", { greet: { run: ["echo"], approval: "required" } });
  assert.deepEqual(Object.keys((await client.wait("held")).approvals ?? {}), ["held.greet.1"]);
});

test("a folder has the digest that the command line gives it, and comes back as it was", async (t) => {
  const server = await serve(t);
  const client = server.client();
  const at = (path: string) => join(server.folder, path);
  fs.mkdirSync(at("site/empty"), { recursive: true });
  for (const name of ["10", "9", "潮.txt"]) fs.writeFileSync(at(`site/${name}`), name);
  fs.writeFileSync(at("site/run"), "", { mode: 0o755 });
  fs.symlinkSync("9", at("site/link"));
  const folder = await client.store(at("site"));
  assert.equal(folder.sha256, server.cli("artifact", "put", "site").sha256);
  assert.deepEqual(await client.store(await client.restore(folder, at("copy"))), folder);

  const file = await client.store(Buffer.from("../.."));
  assert.equal((await client.read(file)).toString(), "../..");
  for (const leaving of [{ path: "../x" }, { path: "x", type: "link" as const }, { path: "link/x" }]) {
    await assert.rejects(client.restore({ ...file, ...leaving }, at("site")), { code: "bad-input" });
  }
});
