// The jobs that the server has, newest first.

import { call } from "./api.js";
import { byId, setText } from "./dom.js";
import { JobCard } from "./job-card.js";

const POLL_MILLISECONDS = 1000;

const cards = new Map();
const list = byId("job-list");
let latest = 0;
let askedAt = 0;
let unanswered = 0;

export async function refreshJobs() {
  const own = (latest += 1);
  askedAt = performance.now();
  unanswered += 1;
  try {
    const { jobs } = await call("GET", "internal/page/jobs");
    if (own === latest) show(jobs);
  } catch (error) {
    setText(byId("jobs-problem"), error.message);
  } finally {
    unanswered -= 1;
  }
}

/** Asks only while a job can advance: unlike /health, asking keeps an idle server alive. */
export function followJobs({ batchIsBusy }) {
  const advancing = running().some((card) => batchIsBusy || !card.job.problem);
  if (advancing && !unanswered && performance.now() - askedAt > POLL_MILLISECONDS) refreshJobs();
}

export function revealJob(id) {
  cards.get(id)?.node.focus();
}

const running = () => [...cards.values()].filter((card) => card.isRunning);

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
      cards.set(job.id, new JobCard(job, refreshJobs));
      list.insertBefore(cards.get(job.id).node, list.children[index] ?? null);
    }
    cards.get(job.id).update(job);
  });
  byId("job-list-title").hidden = !jobs.length;
  setText(byId("jobs-problem"), "");
  const [first, ...more] = running();
  setText(
    byId("live-job"),
    more.length
      ? `${more.length + 1} jobs are running`
      : first
        ? `${first.job.name}: ${first.summary}`
        : "",
  );
}
