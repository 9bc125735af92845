import assert from "node:assert/strict";
import { test } from "node:test";
import { parse, stringify } from "../src/json.js";

test("every digit of a large integer survives, and nothing else is taken for one", () => {
  const value = {
    id: 2n ** 64n - 1n,
    low: -(2n ** 63n),
    big: 1e20,
    text: 'a\\" 9007199254740993',
    x: 0.1 + 0.2,
  };
  const text =
    '{"id":18446744073709551615,"low":-9223372036854775808,"big":1e+20,"text":"a\\\\\\" 9007199254740993","x":0.30000000000000004}';
  assert.equal(stringify(value), text);
  assert.deepEqual(parse(text), value);
  assert.deepEqual(parse("[9007199254740991, 9007199254740993]"), [9007199254740991, 9007199254740993n]);
});

test("what JSON would lose is refused, with its place", () => {
  for (const lost of [
    Number.NaN,
    Infinity,
    new Map([[1, 2]]),
    new Set(),
    () => 1,
    new Error("e"),
    Promise.resolve(),
  ]) {
    assert.throws(() => stringify({ rows: [{ lost }] }), {
      code: "bad-input",
      message: /at \/rows\/0\/lost is not/,
    });
  }
  assert.equal(stringify({ at: new Date(0), absent: undefined }), '{"at":"1970-01-01T00:00:00.000Z"}');
});
