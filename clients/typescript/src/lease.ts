/** Keeping a lease while work goes on. */

import { setTimeout as sleep } from "node:timers/promises";
import { hasCode, warn } from "./errors.js";

/** Long enough to outlast a pause of the process, and short enough that its death is soon noticed. */
export const LEASE_MS = 30_000;
/** So several heartbeats in a row may fail before a lease runs out. */
const HEARTBEATS_PER_LEASE = 6;

/** Calls `renew` while `work` goes on. The signal that `work` gets aborts if the lease is lost. */
export async function withLease<T>(
  leaseMs: number,
  renew: (signal: AbortSignal) => Promise<unknown>,
  work: (lost: AbortSignal) => Promise<T>,
): Promise<T> {
  const lost = new AbortController();
  const over = new AbortController();
  async function keep(): Promise<void> {
    while (!over.signal.aborted && !lost.signal.aborted) {
      try {
        await sleep(leaseMs / HEARTBEATS_PER_LEASE, undefined, { signal: over.signal });
        await renew(over.signal);
      } catch (error) {
        if (hasCode(error, "lease-lost", "not-holder")) lost.abort(error);
        else if (!over.signal.aborted) warn(`cannot renew a lease: ${error}`);
      }
    }
  }
  const keeping = keep();
  try {
    return await work(lost.signal);
  } finally {
    over.abort();
    await keeping;
  }
}
