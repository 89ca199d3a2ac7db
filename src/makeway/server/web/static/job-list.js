// List the server's jobs, newest first.

import { call } from "./api.js";
import { byId, setText } from "./dom.js";
import { JobCard } from "./job-card.js";

const POLL_MILLISECONDS = 1000;
const IDLE_POLL_MILLISECONDS = 2500;

const cards = new Map();
const list = byId("job-list");
const actions = { refresh: refreshJobs };
let latest = 0;
let askedAt = 0;
let unanswered = 0;

/** `callbacks` has the form's `startFrom(job, form)` and `usesRowsOf(job)`. */
export const startJobList = (callbacks) => Object.assign(actions, callbacks);

export async function refreshJobs() {
  latest += 1;
  const thisRequest = latest;
  askedAt = performance.now();
  unanswered += 1;
  try {
    const { jobs } = await call("GET", "internal/page/jobs");
    if (thisRequest === latest) show(jobs);
  } catch (error) {
    doubt(error.message);
  } finally {
    unanswered -= 1;
  }
}

/** Polls the jobs even if none is running, since another tab or a command may change the list. */
export function followJobs({ isUp }) {
  if (!isUp) return doubt("The server doesn't answer. Its jobs go on when it is started again.");
  const pause = running().length ? POLL_MILLISECONDS : IDLE_POLL_MILLISECONDS;
  if (!unanswered && performance.now() - askedAt > pause) refreshJobs();
}

export function revealJob(id) {
  cards.get(id)?.node.focus();
}

const running = () => [...cards.values()].filter((card) => card.isRunning);

function doubt(why) {
  cards.forEach((card) => card.doubt());
  setText(byId("jobs-problem"), why);
  setText(byId("live-job"), "");
}

function show(jobs) {
  const ids = new Set(jobs.map((job) => job.id));
  for (const [id, card] of cards) {
    if (ids.has(id)) continue;
    if (card.node.contains(document.activeElement)) byId("drop-zone").focus();
    card.node.remove();
    cards.delete(id);
  }
  jobs.forEach((job, index) => {
    if (!cards.has(job.id)) {
      const isUnfolded = !index || job.status === "in_progress";
      cards.set(job.id, new JobCard(job, actions, { isUnfolded }));
      list.insertBefore(cards.get(job.id).node, list.children[index] ?? null);
    }
    cards.get(job.id).update(job, { isSeen: !byId("jobs-view").hidden });
  });
  byId("job-list-title").hidden = !jobs.length;
  setText(byId("jobs-problem"), "");
  const [first, ...more] = running();
  let summary = "";
  if (more.length) summary = `${more.length + 1} jobs are running`;
  else if (first) summary = `${first.job.name}: ${first.summary}`;
  setText(byId("live-job"), summary);
}
