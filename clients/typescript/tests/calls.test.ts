import assert from "node:assert/strict";
import { once } from "node:events";
import { type TestContext, test } from "node:test";
import { type Client, Session } from "../src/index.js";
import { deferred, proxy, serve } from "./support.js";

const free = { approval: "not_required" } as const;

async function setUp(t: TestContext) {
  const server = await serve(t);
  const token = server.tokenOf("bot", "caller");
  const agent = server.client({ token });
  return { server, token, agent, admin: server.client(), session: new Session(agent, { id: "chat" }) };
}

async function decide(admin: Client, verdict: "ApproveJob" | "RejectJob", job_id: string): Promise<void> {
  const revision = (await admin.send("GetStatus", { job_id })).contract_revision;
  await admin.send(verdict, { job_id, revision, reason: "my reason" });
}

async function states(client: Client): Promise<string[]> {
  return (await client.send("ListCalls", { session: "chat" })).calls.map((call) => call.state);
}

test("a call without approval costs two requests, and keeps every digit", async (t) => {
  const { server, token, agent } = await setUp(t);
  let requests = 0;
  const url = await proxy(t, server, () => (++requests ? "pass" : 500));
  const inputs = { id: 2n ** 64n - 1n, small: 5n, at: new Date(0), ratio: 0.1 };
  const echo = new Session(server.client({ url, token }), { id: "chat" }).tool(
    "echo",
    (given: typeof inputs) => given,
    free,
  );
  assert.deepEqual(await echo(inputs), inputs);
  assert.equal(requests, 2);
  const [call] = (await agent.send("ListCalls", { session: "chat" })).calls;
  assert.match(call?.inputs_json ?? "", /"id":18446744073709551615/);
  assert.match(call?.output_json ?? "", /"id":18446744073709551615/);
});

test("a call runs on what was approved, and a rejection's reason reaches the caller", async (t) => {
  const { admin, session } = await setUp(t);
  const paid: number[] = [];
  const payWith = (verdict: "ApproveJob" | "RejectJob") =>
    session.tool("pay", ({ amount }: { amount: number }) => paid.push(amount), {
      description: "Pays an invoice.",
      onWaiting: (id) => decide(admin, verdict, id),
    });
  const inputs = { amount: 5 };
  const paying = payWith("ApproveJob")(inputs);
  inputs.amount = 5000;
  await paying;
  await assert.rejects(payWith("RejectJob")({ amount: 5 }), {
    name: "CallError",
    state: "refused",
    message: /my reason/,
  });
  assert.deepEqual(paid, [5]);
});

test("a call that was given up is taken over, and two at once are two", async (t) => {
  const { admin, session } = await setUp(t);
  const giveUp = new AbortController();
  let made = 0;
  const first = session.tool("send", () => ++made, { onWaiting: () => giveUp.abort() });
  await assert.rejects(first({}, giveUp), { name: "AbortError" });
  const send = session.tool("send", () => ++made, { onWaiting: (id) => decide(admin, "ApproveJob", id) });
  assert.deepEqual((await Promise.all([send({}), send({})])).sort(), [1, 2]);
  assert.deepEqual(await states(admin), ["succeeded", "succeeded"]);
});

test("lost replies and a repeated key make one call", async (t) => {
  const { server, token, admin } = await setUp(t);
  let requests = 0;
  const url = await proxy(t, server, () => (requests++ % 2 === 0 ? "lose" : "pass"));
  let made = 0;
  const count = new Session(server.client({ url, token }), { id: "chat" }).tool("count", () => ++made, free);
  assert.deepEqual(
    [await count({}), await count({}, { key: "k" }), await count({}, { key: "k" })],
    [1, 2, 2],
  );
  assert.deepEqual(await states(admin), ["succeeded", "succeeded"]);
});

test("a failure is recorded and thrown, and work that is broken off is unknown", async (t) => {
  const { admin, session } = await setUp(t);
  await assert.rejects(
    session.tool("fail", () => Promise.reject(new RangeError("no")), free)({}),
    RangeError,
  );
  const stop = new AbortController();
  const [started, start] = deferred();
  const slow = session.tool(
    "slow",
    async (_, { signal }) => {
      start();
      await once(signal, "abort");
      signal.throwIfAborted();
    },
    free,
  );
  const calling = slow({}, { key: "k", signal: stop.signal });
  await started;
  stop.abort();
  await assert.rejects(calling, { name: "AbortError" });
  await assert.rejects(slow({}, { key: "k" }), { name: "CallError", state: "unknown" });
  assert.deepEqual(await states(admin), ["failed", "unknown"]);
});

test("no call is made without the ledger, and none that was made loses its result", async (t) => {
  const { server, token } = await setUp(t);
  let made = 0;
  const session = new Session(server.client({ token, retryMs: 0 }));
  const kill = session.tool("kill", () => server.kill().then(() => ++made), free);
  assert.equal(await kill({}), 1);
  await assert.rejects(kill({}), { code: "unreachable" });
  assert.equal(made, 1);
});

test("a replay serves the recorded results, and names the first call that differs", async (t) => {
  const { agent, session } = await setUp(t);
  const double = session.tool("double", ({ n }: { n: bigint }) => n * 2n, free);
  for (const n of [2n ** 60n + 1n, 2n ** 61n]) await double({ n });
  const replay = new Session(agent, { id: "chat", replay: true });
  const recorded = replay.tool("double", (_: { n: bigint }): bigint => assert.fail("it ran"), free);
  assert.equal(await recorded({ n: 2n ** 60n + 1n }), 2n ** 61n + 2n);
  assert.equal(replay.remaining, 1);
  await assert.rejects(recorded({ n: 2n ** 61n + 1n }), { code: "replay-differs", message: /double/ });
  assert.equal((await states(agent)).length, 2);
});
