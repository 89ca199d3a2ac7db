// Run the form's trial, which tries the form on a random sample or finds themes, and show its end.

import { call } from "./api.js";
import { byId, pause, setText } from "./dom.js";
import { counted } from "./format.js";
import { charts, truthsOf } from "./job-charts.js";
import { answerTable } from "./job-tables.js";
import { load, save } from "./saved.js";

const POLL_MILLISECONDS = 300;

const status = byId("job-status");
/**
 * A trial has a job's `path`, and either the `order` that it tries or the index of the `field` that
 * wants its themes. Its identity tells a poll whether the poll is still wanted.
 */
let trial = null;
let onThemes;

/** `takeThemes` gets the index of a field, and the labels that were found for the field. */
export function startTrials(takeThemes) {
  onThemes = takeThemes;
  byId("stop-trial").addEventListener("click", () => {
    forgetTrial();
    status.textContent = "Stopped.";
    byId("try").focus();
  });
}

/** Goes on following a trial that was running when the page was reloaded. */
export function resumeTrial() {
  const saved = load("trial", null);
  if (saved && !trial) follow((trial = saved));
}

/** `start` resolves to the trial's job, or to null if no job was started. */
export async function runTrial(about, start) {
  await forgetTrial();
  const own = (trial = { ...about });
  status.textContent = own.order ? "Trying…" : "Finding themes…";
  const job = await start();
  if (!job) return forgetTrial();
  own.path = `internal/page/jobs/${job.id}`;
  // Not awaited, so that one can start the job or try again while a slow trial runs.
  if (trial === own) follow(own);
  else discard(own);
}

export function markIfStale(order) {
  if (!trial?.verdict) return;
  const stale = JSON.stringify(order) !== JSON.stringify(trial.order);
  byId("trial").classList.toggle("stale", stale);
  setText(status, stale ? "These answers are from before your last change." : trial.verdict);
}

/** A trial that is still running is stopped. */
export function forgetTrial() {
  const own = trial;
  trial = null;
  if (own) showRunning(null);
  status.textContent = byId("job-problem").textContent = "";
  byId("trial").replaceChildren();
  byId("trial").classList.remove("stale");
  return own?.path && !own.hasEnded ? discard(own) : Promise.resolve();
}

const discard = ({ path }) => call("DELETE", path).catch(() => {});

function showRunning(own) {
  save("trial", own, { tabOnly: true });
  if (!own && document.activeElement === byId("stop-trial")) byId("try").focus();
  byId("stop-trial").hidden = !own;
}

async function follow(own) {
  showRunning(own);
  while (trial === own && !own.hasEnded) {
    try {
      await look(own);
    } catch (error) {
      if (trial !== own) return;
      // The server resumes a trial as it does any job. A trial that is gone has been replaced.
      if (!error.isUnreachable) forgetTrial();
      if (error.status !== 404) setText(byId("job-problem"), error.message);
    }
    await pause(POLL_MILLISECONDS);
  }
}

async function look(own) {
  const job = await call("GET", own.path);
  const isRunning = job.status === "in_progress";
  const results = isRunning ? [] : await Promise.all(resultsOf(own));
  if (trial !== own) return;
  setText(byId("job-problem"), (isRunning && job.problem) || "");
  if (isRunning) {
    const progress = job.stage ?? `${job.done + job.failed} of ${job.total}`;
    return setText(status, `${own.order ? "Trying" : "Finding themes"}… ${progress}`);
  }
  own.hasEnded = true;
  showRunning(null);
  if (own.order) return showAnswers(own, job, ...results);
  status.textContent = "";
  onThemes(own.field, results[0]);
}

function resultsOf({ path, order }) {
  if (!order) return [call("GET", `${path}/themes`)];
  const truths = truthsOf(order.fields);
  return [call("GET", `${path}/details`), call("POST", `${path}/checks`, { truths })];
}

function showAnswers(own, job, details, checks) {
  own.verdict = job.failed
    ? `${job.failed} of ${counted(job.total, "row")} failed.`
    : "The full run keeps these answers.";
  setText(status, own.verdict);
  byId("trial").replaceChildren(...charts(checks), answerTable(details.sample));
  status.scrollIntoView({ block: "start" });
  byId("trial").dispatchEvent(new Event("shown", { bubbles: true }));
}
