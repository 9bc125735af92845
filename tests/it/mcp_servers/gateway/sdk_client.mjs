// Drives the reference server `everything` through a gateway with the protocol's TypeScript SDK.
// Its arguments are `URL TOKEN` or `COMMAND…`.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [target, ...rest] = process.argv.slice(2);
const transport = target.startsWith("http")
  ? new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } } })
  : new StdioClientTransport({ command: target, args: rest, env: process.env });
const client = new Client({ name: "test", version: "1" }, { capabilities: { sampling: {} } });
client.setRequestHandler(CreateMessageRequestSchema, () => ({
  model: "scripted",
  role: "assistant",
  content: { type: "text", text: "a scripted reply" },
}));
await client.connect(transport);

const jobledger = (...words) => JSON.parse(execFileSync("jobledger", [...words, "--json"]));

/** Makes a call, and resolves once the gateway has said which job waits. */
function begin(options) {
  return new Promise((resolve, reject) => {
    const onprogress = ({ message }) => resolve({ result, jobId: message.split(" ").at(-1) });
    const result = client.callTool({ name: "get-sum", arguments: { a: 2, b: 3 } }, undefined, { ...options, onprogress });
    result.catch(reject);
  });
}

const names = (await client.listTools()).tools.map((tool) => tool.name);
assert.ok(names.includes("echo") && !names.includes("get-env"));
assert.ok((await client.listResources()).resources.length > 0);
assert.ok((await client.listPrompts()).prompts.length > 0);
const sampled = await client.callTool({ name: "trigger-sampling-request", arguments: { prompt: "Hello" } });
assert.match(sampled.content[0].text, /a scripted reply/);
const steps = [];
const long = { name: "trigger-long-running-operation", arguments: { duration: 1, steps: 2 } };
await client.callTool(long, undefined, { onprogress: ({ progress }) => steps.push(progress) });
assert.equal(steps[0], 1);

// The client times out, and calls again twice at once.
const timedOut = await begin({ timeout: 3000 });
await assert.rejects(timedOut.result, /timed out/);
const again = await begin();
const twin = await begin();
assert.equal(again.jobId, timedOut.jobId);
assert.notEqual(twin.jobId, again.jobId);
jobledger("approve", again.jobId, "--revision", `${jobledger("status", again.jobId).contract_revision}`, "--reason", "fine");
assert.equal((await again.result).content[0].text, "The sum of 2 and 3 is 5.");
jobledger("reject", twin.jobId, "--revision", "1", "--reason", "once is enough");
assert.match((await twin.result).content[0].text, /once is enough/);
await client.close();
