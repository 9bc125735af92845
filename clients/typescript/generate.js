// Reads the OpenAPI document from standard input, and prints src/openapi.ts.
import { json } from "node:stream/consumers";
import openapiTS, { astToString } from "openapi-typescript";

const document = await json(process.stdin);
const routes = [];
for (const [path, methods] of Object.entries(document.paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    const [, success] = Object.entries(operation.responses).find(([status]) => status < 300);
    const body = operation.requestBody?.content["application/json"];
    // Every route refuses in the same form, which the client throws.
    operation.responses = { 200: success };
    if (!success.content["application/json"]?.schema || (operation.requestBody && !body)) continue;
    // A call's `key` is its user's own. Its retries are told apart by `attempt`.
    const field = operation.operationId === "OpenCall" ? "attempt" : "key";
    const retryField = body?.schema.properties[field] && field;
    const route = { method: method.toUpperCase(), path, retryField };
    routes.push(`    ${operation.operationId}: ${JSON.stringify(route)},\n`);
  }
}
const types = await openapiTS(document, { defaultNonNullable: false, emptyObjectsUnknown: true });
const wanted = types.filter((node) => ["components", "operations"].includes(node.name?.text));

process.stdout.write(`// Generated from the OpenAPI document by generate.js.

/** The routes that take and give JSON. A \`retryField\` makes a write safe to send again. */
export const routes = {
${routes.join("")}} as const;

${astToString(wanted)}`);
