/** Files and folders, to the ledger and back. */

import { createHash, randomUUID } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import * as fs from "node:fs/promises";
import { dirname, isAbsolute, join, relative } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { badInput, JobledgerError } from "./errors.js";
import type { Http } from "./http.js";
import type { Schemas } from "./types.js";

type FileRef = Schemas["FileRef"];
type Stored = { sha256: string; size: number };
/** A folder's manifest has one of these under each path. */
type Entry = Stored & { executable?: true; folder?: true; link?: string };

const EMPTY_FOLDER = "{}";

export async function storeBytes(http: Http, data: Uint8Array | string): Promise<Stored> {
  const bytes = Buffer.from(data);
  return upload(http, bytes.length, () => Readable.from([bytes]));
}

export async function storePath(http: Http, source: string, path: string): Promise<FileRef> {
  if (!(await fs.stat(source)).isDirectory()) {
    const { executable, ...stored } = await storeFile(http, source);
    return { path, ...stored, ...(executable && { type: "executable" }) };
  }
  const entries = new Map<string, Entry>();
  await storeMembers(http, await fs.realpath(source), "", entries);
  // In the order and form of RFC 8785, so that a folder has one digest whoever stores it. An object would
  // put names that are numbers first.
  const fields = [...entries.keys()]
    .sort()
    .map((name) => `${JSON.stringify(name)}:${JSON.stringify(entries.get(name))}`);
  const { sha256 } = await storeBytes(http, `{${fields.join(",")}}`);
  const size = [...entries.values()].reduce((sum, entry) => sum + entry.size, 0);
  return { path, sha256, size, type: "folder" };
}

export function read(http: Http, sha256: string): Promise<Buffer> {
  return download(http, sha256, buffer);
}

export async function restore(http: Http, file: FileRef, folder: string): Promise<string> {
  if (isAbsolute(file.path) || file.path.split(/[/\\]/).includes("..")) {
    throw badInput(
      `the path ${JSON.stringify(file.path)} leaves its folder`,
      "give the file a relative path",
    );
  }
  const target = join(folder, file.path);
  await makeFolders(folder, file.type === "folder" ? file.path : dirname(file.path));
  if (file.type === "folder") {
    const manifest: Record<string, Entry> = JSON.parse((await read(http, file.sha256)).toString());
    for (const [path, entry] of Object.entries(manifest)) {
      if (entry.folder) await restoreEmptyFolder(http, path, target);
      else if (entry.link !== undefined)
        await restore(http, { path, sha256: entry.sha256, type: "link" }, target);
      else
        await restore(
          http,
          { path, sha256: entry.sha256, ...(entry.executable && { type: "executable" }) },
          target,
        );
    }
  } else if (file.type === "link") {
    const leadsTo = (await read(http, file.sha256)).toString();
    if (!staysInside(file.path, leadsTo)) throw leavingLink(file.path);
    await fs.rm(target, { force: true });
    await fs.symlink(leadsTo, target);
  } else {
    // Under another name until it is whole, and never written through a link.
    const draft = join(dirname(target), `.${randomUUID()}`);
    const mode = file.type === "executable" ? 0o777 : 0o666;
    try {
      await download(http, file.sha256, (chunks) => pipeline(chunks, createWriteStream(draft, { mode })));
      await fs.rename(draft, target);
    } finally {
      await fs.rm(draft, { force: true });
    }
  }
  return target;
}

/** A manifest's folder is empty by definition, so its digest is not followed into more manifests. */
function restoreEmptyFolder(http: Http, path: string, folder: string): Promise<string> {
  const sha256 = createHash("sha256").update(EMPTY_FOLDER).digest("hex");
  return restore(http, { path, sha256, type: "folder" }, folder);
}

async function upload(http: Http, size: number, open: () => Readable): Promise<Stored> {
  const stored = (await http.json({
    method: "POST",
    target: "/v1/artifacts",
    body: { size, open },
  })) as Stored;
  return { sha256: stored.sha256, size: stored.size };
}

async function storeFile(http: Http, source: string): Promise<Entry> {
  const facts = await fs.stat(source);
  if (!facts.isFile())
    throw badInput(`cannot store ${source}`, "only files, folders and links can be stored");
  async function* chunks(): AsyncGenerator<Buffer> {
    let left = facts.size;
    for await (const chunk of createReadStream(source)) {
      left -= chunk.length;
      if (left < 0) break;
      yield chunk;
    }
    if (left !== 0) throw badInput(`${source} changed while it was being stored`, "finish writing it first");
  }
  const stored = await upload(http, facts.size, () => Readable.from(chunks()));
  return facts.mode & 0o100 ? { executable: true, ...stored } : stored;
}

/** Stores the files, links and empty folders under `within`, apart from ledgers. No link is followed. */
async function storeMembers(
  http: Http,
  root: string,
  within: string,
  entries: Map<string, Entry>,
): Promise<void> {
  const listed = await fs.readdir(join(root, within), { withFileTypes: true });
  const members = listed.filter((member) => member.name !== ".jobledger");
  if (within && members.length === 0)
    entries.set(within, { folder: true, ...(await storeBytes(http, EMPTY_FOLDER)) });
  for (const member of members) {
    const name = within ? `${within}/${member.name}` : member.name;
    if (member.isSymbolicLink()) {
      const link = await linkTarget(root, name);
      entries.set(name, { link, ...(await storeBytes(http, link)) });
    } else if (member.isDirectory()) {
      await storeMembers(http, root, name, entries);
    } else {
      entries.set(name, await storeFile(http, join(root, name)));
    }
  }
}

/** A link that stays inside only while the folder is where it is gets the relative path to that place. */
async function linkTarget(root: string, name: string): Promise<string> {
  const link = join(root, name);
  const written = await fs.readlink(link);
  if (staysInside(name, written)) return written;
  const direct = await fs.realpath(link).then(
    (real) => relative(dirname(link), real) || ".",
    () => "",
  );
  if (!staysInside(name, direct)) throw leavingLink(link);
  return direct;
}

/** Whether a link climbs no higher than its own depth, and only before it descends. Chains of such stay inside. */
function staysInside(path: string, target: string): boolean {
  const steps = stepsOf(target);
  const climbs = steps.filter((step) => step === "..").length;
  return (
    target !== "" &&
    !isAbsolute(target) &&
    climbs < stepsOf(path).length &&
    !steps.slice(climbs).includes("..")
  );
}

function stepsOf(path: string): string[] {
  return path.split("/").filter((step) => step !== "" && step !== ".");
}

function leavingLink(path: string): JobledgerError {
  return badInput(`the link ${JSON.stringify(path)} leaves its folder`, "put a copy of its target there");
}

/** Makes each folder of `path` under `root`, never through a link. */
async function makeFolders(root: string, path: string): Promise<void> {
  await fs.mkdir(root, { recursive: true });
  let folder = root;
  for (const step of stepsOf(path)) {
    folder = join(folder, step);
    const facts = await fs.lstat(folder).catch(() => undefined);
    if (facts && !facts.isDirectory()) {
      throw badInput(`${folder} is a link or a file, where a folder must go`, "restore into an empty folder");
    }
    await fs.mkdir(folder, { recursive: true });
  }
}

/** Gives `take` an artifact's bytes, from the start again after a break, and checks their digest. */
function download<T>(
  http: Http,
  sha256: string,
  take: (chunks: AsyncIterable<Buffer>) => Promise<T>,
): Promise<T> {
  async function* checked(body: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    const hash = createHash("sha256");
    for await (const chunk of body) {
      hash.update(chunk);
      yield chunk;
    }
    if (hash.digest("hex") !== sha256) {
      const message = `the server sent other bytes for the artifact ${sha256}`;
      throw new JobledgerError({ code: "damaged", message, hint: "run `jobledger verify`" });
    }
  }
  const request = { method: "GET", target: `/v1/artifacts/${encodeURIComponent(sha256)}` };
  return http.exchange(request, (body) => take(checked(body)));
}
