/**
 * JSON that loses nothing silently. A `bigint` keeps every digit, and what JSON cannot hold is refused.
 *
 * The built-in functions do the work. A number that they would alter passes through them as a string that
 * starts with a random tag, which no data can hold by chance.
 */

import { randomUUID } from "node:crypto";
import { badInput, describe } from "./errors.js";

/** Takes the description and the place of what JSON cannot hold. It returns a stand-in, or throws. */
type Fallback = (description: string, pointer: string) => string;

function refuse(description: string, pointer: string): never {
  throw badInput(
    `${description} at ${pointer || "/"} is not JSON`,
    "make it text, a number, an array or an object",
  );
}

/** The JSON text of `value`. As with `JSON.stringify`, `toJSON` is used and an `undefined` field is left out. */
export function stringify(value: unknown, fallback: Fallback = refuse): string {
  const tag = randomUUID();
  const pointers = new Map<unknown, string>();
  function replace(this: unknown, name: string, member: unknown): unknown {
    const pointer = pointers.has(this) ? `${pointers.get(this)}/${name}` : "";
    if (!isJson(member)) return fallback(describe(member), pointer);
    if (typeof member === "object" && member !== null) pointers.set(member, pointer);
    if (typeof member === "bigint") return tag + member;
    // Written in full, such a number would pass for an exact integer, and be read back as a bigint.
    if (typeof member === "number" && Math.abs(member) > Number.MAX_SAFE_INTEGER) {
      return tag + member.toExponential();
    }
    return member;
  }
  const text = JSON.stringify(value, replace) ?? "null";
  return text.includes(tag) ? text.replace(new RegExp(`"${tag}([^"]+)"`, "g"), "$1") : text;
}

/** The value of JSON text. An integer that a `number` cannot hold becomes a `bigint`. */
export function parse(text: string): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const tag = randomUUID();
  let isInString = false;
  const tagged = text.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') isInString = !isInString;
    const isLarge = !isInString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isLarge ? `"${tag}${token}"` : token;
  });
  return JSON.parse(tagged, (_, member) =>
    typeof member === "string" && member.startsWith(tag) ? BigInt(member.slice(tag.length)) : member,
  );
}

/** False for what `JSON.stringify` would drop or turn into `null` or `{}`, such as NaN or a Map. */
function isJson(value: unknown): boolean {
  if (typeof value === "number") return Number.isFinite(value);
  if (typeof value === "object") {
    return (
      value === null || Array.isArray(value) || Object.prototype.toString.call(value) === "[object Object]"
    );
  }
  return typeof value !== "function" && typeof value !== "symbol";
}
