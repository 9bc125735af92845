// One Restate server, and a workflow whose steps are `ctx.run` calls.
// Arguments: the folder of the npm packages, the partitions, then those that ../workflows.py describes.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http2";
import { createRequire } from "node:module";
import { networkInterfaces } from "node:os";
import { setTimeout } from "node:timers/promises";

// The namespace keeps the server off the internet, and makes the fixed ports ours.
assert.deepEqual(Object.keys(networkInterfaces()), ["lo"], "run this in a loopback-only network namespace");
const [NODE, ADMIN, INGRESS, SERVICE] = [5122, 9070, 8080, 9080].map((port) => `127.0.0.1:${port}`);
const [packages, partitions, folder, workloads] = process.argv.slice(2);

process.env.RESTATE_LOGGING = "ERROR";
const restate = createRequire(`${packages}/`)("@restatedev/restate-sdk");

const work = (ctx, step) => ctx.run("work", () => ({ step, pad: randomBytes(135).toString("base64url") }));
const shapes = {
  async chain(ctx, steps) {
    let count = 0;
    while (count < steps) count = (await work(ctx, count)).step + 1;
    return count;
  },
  async fan(ctx, steps) {
    const results = await restate.RestatePromise.all([...Array(steps).keys()].map((step) => work(ctx, step)));
    return results.length;
  },
};
const services = Object.entries(shapes).map(([name, run]) => restate.workflow({ name, handlers: { run } }));
createServer(restate.createEndpointHandler({ services })).listen(9080, "127.0.0.1");

const server = spawn(
  `${packages}/node_modules/@restatedev/restate-server-linux-${process.arch}/bin/restate-server`,
  [
    ...["--no-logo", "--node-name=peer", `--base-dir=${folder}`, `--default-num-partitions=${partitions}`],
    ...["--listen-mode=tcp", "--bind-ip=127.0.0.1", "--advertised-host=127.0.0.1"],
    ...[`--bind-address=${NODE}`, `--advertised-address=http://${NODE}/`],
  ],
  {
    stdio: ["ignore", "ignore", "inherit"],
    env: {
      ...process.env,
      RESTATE_ADMIN__BIND_ADDRESS: ADMIN,
      RESTATE_INGRESS__BIND_ADDRESS: INGRESS,
      RESTATE_LOG_FILTER: "error,octocrab=off",
    },
  },
);

const post = (url, body) =>
  fetch(`http://${url}`, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

async function untilOk(request) {
  while (!(await request().catch(() => ({}))).ok) {
    assert.equal(server.exitCode, null, "the server has ended");
    await setTimeout(10);
  }
}

const peakMb = (pid) => (readFileSync(`/proc/${pid}/status`, "utf8").match(/VmHWM:\s*(\d+)/)[1] * 1024) / 1e6;

await untilOk(() => post(`${ADMIN}/deployments`, { uri: `http://${SERVICE}` }));
await untilOk(() => fetch(`http://${INGRESS}/restate/health`));
for (const [shape, steps, runs] of JSON.parse(workloads)) {
  const run = async () => assert.equal(await (await post(`${INGRESS}/${shape}/${randomUUID()}/run`, steps)).json(), steps);
  const start = performance.now();
  await Promise.all(Array.from({ length: runs }, run));
  const seconds = (performance.now() - start) / 1000;
  console.log(JSON.stringify({ seconds, peak_mb: peakMb(process.pid) + peakMb(server.pid) }));
}
server.kill();
await once(server, "exit");
process.exit();
