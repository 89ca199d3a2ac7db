// Run a trial and show its result. A trial tries the form on a random sample, or finds themes.

import { call } from "./api.js";
import { byId, pause, setText } from "./dom.js";
import { counted } from "./format.js";
import { charts, truthsOf } from "./job-charts.js";
import { answerTable } from "./job-tables.js";
import { load, save } from "./saved.js";

const POLL_MILLISECONDS = 300;

const status = byId("job-status");
/**
 * The current trial. It has a job's `path`, and either the form values that it tries or the index
 * of the `field` that wants themes. The form values are under `order`, a key that is saved in the
 * browser. A poll stops once its trial is no longer this object.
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
  trial = { ...about };
  const thisTrial = trial;
  status.textContent = thisTrial.order ? "Trying…" : "Finding themes…";
  const job = await start();
  if (!job) return forgetTrial();
  thisTrial.path = `internal/page/jobs/${job.id}`;
  // This is not awaited, so that the user can start the job or try again during a slow trial.
  if (trial === thisTrial) follow(thisTrial);
  else discard(thisTrial);
}

export function markIfStale(values) {
  if (!trial?.verdict) return;
  const stale = JSON.stringify(values) !== JSON.stringify(trial.order);
  byId("trial").classList.toggle("stale", stale);
  setText(status, stale ? "These answers are from before your last change." : trial.verdict);
}

/** Clears the trial from the page, and deletes its job if that is still running. */
export function forgetTrial() {
  const thisTrial = trial;
  trial = null;
  if (thisTrial) showRunning(null);
  status.textContent = byId("job-problem").textContent = "";
  byId("trial").replaceChildren();
  byId("trial").classList.remove("stale");
  return thisTrial?.path && !thisTrial.hasEnded ? discard(thisTrial) : Promise.resolve();
}

const discard = ({ path }) => call("DELETE", path).catch(() => {});

function showRunning(thisTrial) {
  save("trial", thisTrial, { tabOnly: true });
  if (!thisTrial && document.activeElement === byId("stop-trial")) byId("try").focus();
  byId("stop-trial").hidden = !thisTrial;
}

async function follow(thisTrial) {
  showRunning(thisTrial);
  while (trial === thisTrial && !thisTrial.hasEnded) {
    try {
      await look(thisTrial);
    } catch (error) {
      if (trial !== thisTrial) return;
      // The server resumes a trial as it does any job. A trial that is gone has been replaced.
      if (!error.isUnreachable) forgetTrial();
      if (error.status !== 404) setText(byId("job-problem"), error.message);
    }
    await pause(POLL_MILLISECONDS);
  }
}

async function look(thisTrial) {
  const job = await call("GET", thisTrial.path);
  const isRunning = job.status === "in_progress";
  const results = isRunning ? [] : await Promise.all(resultsOf(thisTrial));
  if (trial !== thisTrial) return;
  setText(byId("job-problem"), (isRunning && job.problem) || "");
  if (isRunning) {
    const progress = job.stage ?? `${job.done + job.failed} of ${job.total}`;
    return setText(status, `${thisTrial.order ? "Trying" : "Finding themes"}… ${progress}`);
  }
  thisTrial.hasEnded = true;
  showRunning(null);
  if (thisTrial.order) return showAnswers(thisTrial, job, ...results);
  status.textContent = "";
  onThemes(thisTrial.field, results[0]);
}

function resultsOf({ path, order: values }) {
  if (!values) return [call("GET", `${path}/themes`)];
  const truths = truthsOf(values.fields);
  return [call("GET", `${path}/details`), call("POST", `${path}/checks`, { truths })];
}

function showAnswers(thisTrial, job, details, checks) {
  thisTrial.verdict = job.failed
    ? `${job.failed} of ${counted(job.total, "row")} failed.`
    : "The full run keeps these answers.";
  setText(status, thisTrial.verdict);
  byId("trial").replaceChildren(...charts(checks), answerTable(details.sample));
  status.scrollIntoView({ block: "start" });
  byId("trial").dispatchEvent(new Event("shown", { bubbles: true }));
}
