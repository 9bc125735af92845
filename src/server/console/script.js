// Keeps the parts of a page that are marked `data-live` up to date, by reading the page again when the ledger
// has a new event. It draws nothing itself, and every page works without it.
"use strict";

const PAUSE_MS = 400;
const RETRY_MS = 3000;
const slider = document.getElementById("moment");
const source = document.querySelector("[data-source]")?.dataset.source;
// Each part as the server last sent it, so that one that has not changed keeps its selection and its state.
const sent = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
let reads = 0;

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const label = (details) => details.querySelector("summary").textContent;

// Replaces a part's content, and keeps what the person has typed, unfolded or focused in it.
function replace(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const unfolded = new Set([...part.querySelectorAll("details[open]")].map(label));
  const typed = [...part.querySelectorAll("textarea[id], select[id]")];
  const scrolled = part.querySelector(".graph")?.scrollLeft;
  part.replaceChildren(...fresh.childNodes);
  for (const details of part.querySelectorAll("details")) details.open ||= unfolded.has(label(details));
  for (const { id, value } of typed) Object.assign(document.getElementById(id) ?? {}, { value });
  if (scrolled) part.querySelector(".graph").scrollLeft = scrolled;
  if (!focused) return;
  const name = (element) => element.id || element.getAttribute("href") || element.textContent;
  const candidates = [...part.querySelectorAll(focused.localName)];
  candidates.find((other) => name(other) === name(focused))?.focus({ preventScroll: true });
}

async function read() {
  const turn = ++reads;
  const reply = await fetch(source ?? location.href);
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (turn !== reads) return;
  document.body.dataset.poll = page.body.dataset.poll;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    if (sent.get(fresh.id) === fresh.innerHTML) continue;
    sent.set(fresh.id, fresh.innerHTML);
    replace(document.getElementById(fresh.id), fresh);
  }
  if (slider && !slider.matches(":active")) {
    const { max, value } = page.getElementById("moment");
    Object.assign(slider, { max, value });
  }
}

// A hidden tab asks for nothing, since a browser has only a few connections for all of a server's tabs.
async function follow() {
  const offline = document.getElementById("offline");
  let waiting = new AbortController();
  document.addEventListener("visibilitychange", () => waiting.abort());
  for (;;) {
    waiting = new AbortController();
    if (document.hidden) {
      await new Promise((resolve) => waiting.signal.addEventListener("abort", resolve));
      continue;
    }
    try {
      const reply = await fetch(document.body.dataset.poll, { signal: waiting.signal });
      if (!reply.ok) throw new Error(reply.statusText);
      const began = performance.now();
      if (reply.status === 200) await read();
      offline.hidden = true;
      // A page that is slow to draw is read less often.
      await pause(PAUSE_MS + 3 * (performance.now() - began));
    } catch (error) {
      if (error.name === "AbortError") continue;
      offline.hidden = false;
      await pause(RETRY_MS);
    }
  }
}

// Goes to another moment of a run without losing the place on the page. Of many moves, only the last is read.
let moving = Promise.resolve();
function move(address) {
  history.replaceState(null, "", address);
  const wanted = location.href;
  reads++;
  moving = moving.then(() => wanted === location.href && read()).catch(() => location.reload());
}

slider?.addEventListener("input", () => {
  const address = new URL(location.href);
  if (slider.value === slider.max) address.searchParams.delete("moment");
  else address.searchParams.set("moment", slider.value);
  move(address);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place][href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  move(link.href);
});

const graph = document.querySelector(".graph");
if (graph) graph.scrollLeft = (graph.scrollWidth - graph.clientWidth) / 2;
if (document.body.dataset.poll) {
  follow();
  // A page that comes back from the browser's cache is as old as when it was left.
  addEventListener("pageshow", (event) => event.persisted && read().catch(() => {}));
}
