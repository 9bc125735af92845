/** Finds the tool reports that a job wrote in its folder. */

import { readdir, stat } from "node:fs/promises";
import { join, posix } from "node:path";

/** The path or glob of each report, by the name of its log. */
type Reports = Record<string, string>;
/** For each path, what tells one writing of its file from another. */
type Stamps = Map<string, string>;

const WILDCARDS: Record<string, string> = { "**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]" };

/** The reports that are there already. To be called before the job runs. */
export function leftovers(folder: string, reports: Reports): Promise<Stamps> {
  return stamps(folder, Object.values(reports));
}

/** The path of each report that the job wrote, by the name of its log. */
export async function written(
  folder: string,
  reports: Reports,
  before: Stamps,
): Promise<Map<string, string>> {
  const logs = new Map<string, string>();
  for (const [name, pattern] of Object.entries(reports)) {
    const now = await stamps(folder, [pattern]);
    const paths = [...now.keys()].filter((path) => now.get(path) !== before.get(path)).sort();
    if (paths.length === 0) throw new Error(`the job did not write ${pattern} in its folder`);
    for (const [index, path] of paths.entries())
      logs.set(paths.length === 1 ? name : `${name}.${index + 1}`, path);
  }
  return logs;
}

async function stamps(folder: string, patterns: string[]): Promise<Stamps> {
  const found: Stamps = new Map();
  if (patterns.length === 0) return found;
  const globs = patterns.map(glob);
  for (const path of await readdir(folder, { recursive: true })) {
    if (!globs.some((pattern) => pattern.test(path))) continue;
    const facts = await stat(join(folder, path), { bigint: true }).catch(() => undefined);
    if (facts?.isFile()) found.set(path, `${facts.ino} ${facts.size} ${facts.mtimeNs}`);
  }
  return found;
}

function glob(pattern: string): RegExp {
  const special = /\*\*\/?|[*?.+^$(){}|[\]\\]/g;
  return new RegExp(
    `^${posix.normalize(pattern).replace(special, (part) => WILDCARDS[part] ?? `\\${part}`)}$`,
  );
}
