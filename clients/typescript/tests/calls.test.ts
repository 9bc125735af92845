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
  const inputs = {
    id: 2n ** 64n - 1n,
    small: 5n,
    at: new Date(0),
    ratio: 0.1,
    far: 2 ** 60,
    url: new URL("a:b"),
    data: Buffer.from("x"),
  };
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

test("a call runs on the inputs as an approver amended them", async (t) => {
  const { admin, session } = await setUp(t);
  const inputs = { ids: [2n ** 63n + 1n], cents: 5000n, on: new Date(0) };
  const set = { "/inputs/ids/-": 7, "/inputs/cents": 50, "/inputs/on": "2027-01-04T00:00:00Z" };
  const pay = session.tool("pay", (given: typeof inputs) => given, {
    async onWaiting(job_id) {
      await admin.send("AppendChange", {
        job_id,
        layer: "materializer",
        expected_revision: 1,
        set,
        reason: "r",
      });
      await decide(admin, "ApproveJob", job_id);
    },
  });
  assert.deepEqual(await pay(inputs), { ids: [2n ** 63n + 1n, 7n], cents: 50n, on: new Date("2027-01-04") });
});

test("a rule decides which calls wait, and for how many approvers", async (t) => {
  const { server, admin, session } = await setUp(t);
  const [ben, cy] = ["ben", "cy"].map((name) =>
    server.client({ token: server.tokenOf(name, "approver:sre") }),
  );
  const [waiting, wait] = deferred<string>();
  const paid: number[] = [];
  const pay = session.tool("pay", ({ cents }: { cents: number }) => paid.push(cents), {
    approval: { if: "inputs.cents > 100", group: "sre", count: 2 },
    onWaiting: wait,
  });
  await pay({ cents: 100 });
  const paying = pay({ cents: 101 });
  await decide(ben as Client, "ApproveJob", await waiting);
  assert.deepEqual([paid, await states(admin)], [[100], ["succeeded", "waiting"]]);
  await decide(cy as Client, "ApproveJob", await waiting);
  await paying;
  assert.deepEqual(paid, [100, 101]);
});

test("a call that nobody decides in time is refused", async (t) => {
  const { session } = await setUp(t);
  const late = session.tool("late", () => assert.fail("it ran"), { approval: { within: "1s" } });
  await assert.rejects(late({}), { name: "CallError", state: "refused" });
});

test("what JSON cannot hold is recorded by its class, and the rest as it is", async (t) => {
  const { admin, session } = await setUp(t);
  const headers = new Headers({ authorization: "hush" });
  const loop: Record<string, unknown> = { token: "hush" };
  loop.self = loop;
  await session.tool("get", () => ({ total: 4, mean: Number.NaN, headers }), free)({});
  await session.tool("get", () => loop, free)({});
  await assert.rejects(session.tool("get", () => Promise.reject({ message: "no", token: "hush" }), free)({}));
  const { calls } = await admin.send("ListCalls", { session: "chat" });
  assert.deepEqual(
    calls.map((call) => call.reason ?? JSON.parse(call.output_json ?? "")),
    [{ total: 4, mean: "NaN", headers: "<Headers>" }, "<Object>", "no"],
  );
  assert.throws(() => session.tool("later", async function* () {}), { code: "bad-input" });
});

test("a replay's check fails on a difference that was caught, and on a call that was not made", async (t) => {
  const { agent, session } = await setUp(t);
  async function converse(within: Session, numbers: number[]): Promise<Session> {
    const echo = within.tool("echo", ({ n }: { n: number }) => n, free);
    for (const n of numbers) await echo({ n }, { key: `k${n}` }).catch(() => {});
    return within;
  }
  const check = async (...numbers: number[]) =>
    (await converse(new Session(agent, { id: "chat", replay: true }), numbers)).checkReplay();
  await converse(session, [1, 1, 2]);
  await check(1, 1, 2);
  await assert.rejects(check(1, 3, 2), { code: "replay-differs", message: /was 2, and is now 3/ });
  await assert.rejects(check(1), { code: "replay-differs", message: /make 1 of/ });
  await assert.rejects(check(), { code: "replay-differs" });
});

test("a replay passes over the calls that a tool made", async (t) => {
  const { agent, session } = await setUp(t);
  async function converse(within: Session): Promise<number[]> {
    const inner = within.tool("inner", ({ n }: { n: number }) => n + 1, free);
    const outer = within.tool("outer", async ({ n }: { n: number }) => 10 * (await inner({ n })), free);
    return [await outer({ n: 1 }), await inner({ n: 1 }), await outer({ n: 2 })];
  }
  assert.deepEqual(await converse(session), [20, 2, 30]);
  const replay = new Session(agent, { id: "chat", replay: true });
  assert.deepEqual(await converse(replay), [20, 2, 30]);
  await replay.checkReplay();
  assert.equal((await states(agent)).length, 5);
});
