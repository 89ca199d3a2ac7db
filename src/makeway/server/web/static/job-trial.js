// Try the form on a random sample of its rows, and show the answers with their checks.

import { call } from "./api.js";
import { byId, pause, setText } from "./dom.js";
import { counted } from "./format.js";
import { charts, truthsOf } from "./job-charts.js";
import { postWithFile } from "./job-file.js";
import { answerTable } from "./job-tables.js";

const POLL_MILLISECONDS = 300;

const status = byId("job-status");
/** `{ order }` of the trial that is shown. Its identity tells a poll whether it is still wanted. */
let trial = null;

export async function startTrial(order, sample) {
  forgetTrial();
  const own = (trial = { order });
  status.textContent = "Trying…";
  const { id } = await postWithFile("internal/page/jobs", { ...order, sample });
  // Not awaited, so that one can start the job or try again while a slow trial runs.
  follow(own, `internal/page/jobs/${id}`);
}

export function markIfStale(order) {
  if (!trial?.verdict) return;
  const stale = JSON.stringify(order) !== JSON.stringify(trial.order);
  byId("trial").classList.toggle("stale", stale);
  setText(status, stale ? "These answers are from before your last change." : trial.verdict);
}

export function forgetTrial() {
  trial = null;
  status.textContent = byId("job-problem").textContent = "";
  byId("trial").replaceChildren();
  byId("trial").classList.remove("stale");
}

async function follow(own, path) {
  while (trial === own && !own.verdict) {
    try {
      await look(own, path);
    } catch (error) {
      if (trial !== own) return;
      // The server resumes a trial as it does any job. One that is gone has been replaced.
      if (!error.isUnreachable) forgetTrial();
      if (error.status !== 404) setText(byId("job-problem"), error.message);
    }
    await pause(POLL_MILLISECONDS);
  }
}

async function look(own, path) {
  const job = await call("GET", path);
  const isRunning = job.status === "in_progress";
  const truths = truthsOf(own.order.fields);
  const results = [];
  if (!isRunning)
    results.push(call("GET", `${path}/details`), call("POST", `${path}/checks`, { truths }));
  const [details, checks] = await Promise.all(results);
  if (trial !== own) return;
  setText(byId("job-problem"), (isRunning && job.problem) || "");
  if (isRunning) return setText(status, `Trying… ${job.done + job.failed} of ${job.total}`);
  own.verdict = job.failed
    ? `${job.failed} of ${counted(job.total, "row")} failed.`
    : "The full run keeps these answers.";
  setText(status, own.verdict);
  byId("trial").replaceChildren(...charts(checks), answerTable(details.sample));
  status.scrollIntoView({ block: "start" });
  byId("trial").dispatchEvent(new Event("shown", { bubbles: true }));
}
