// What to ask about each row: write it, try it and start it.

import { call } from "./api.js";
import { button, byId, pause, setText, whileBusy } from "./dom.js";
import { counted } from "./format.js";
import { readFields, startFields } from "./job-fields.js";
import { closeFile, postWithFile, readAgain, startFile } from "./job-file.js";
import { refreshJobs, revealJob } from "./job-list.js";
import { answerTable } from "./job-tables.js";
import { chosenModel } from "./models.js";
import { rememberControls } from "./saved.js";

const TRIAL_POLL_MILLISECONDS = 300;

const form = byId("job-form");
const { prompt, system, max_tokens: maxTokens, truncate } = form.elements;
const status = byId("job-status");
let columns = [];
/** `{ order }` of the trial that is shown. Its identity tells a poll whether it is still wanted. */
let trial = null;

export function startJobForm() {
  rememberControls("job", form);
  startFields();
  startFile({
    prompt: () => prompt.value,
    onPreview,
    onChosen: () => prompt.focus({ preventScroll: true }),
  });
  form.addEventListener("input", markIfStale);
  byId("model").addEventListener("change", markIfStale);
  byId("sheet").addEventListener("change", forgetTrial);
  prompt.addEventListener("change", () => {
    const names = [...prompt.value.matchAll(/\{([^{}\n]+)\}/g)].map((match) => match[1]);
    if (names.some((name) => !columns.includes(name))) readAgain(prompt.value);
  });
  // A control that is folded away can't show what is wrong with it.
  maxTokens.addEventListener("invalid", () => (byId("job-options").open = true));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const action = event.submitter === byId("start") ? start : tryRows;
    whileBusy([byId("try"), byId("start")], () => reporting(action));
  });
}

function onPreview(preview) {
  const names = (preview?.columns ?? [])
    .map((name) => name.trim().replace(/\s+/g, " "))
    .filter(Boolean);
  form.hidden = !names.length;
  setText(byId("start"), preview?.count ? `Start ${counted(preview.count, "row")}` : "Start");
  if (!preview) forgetTrial();
  if (JSON.stringify(names) === JSON.stringify(columns)) return;
  columns = names;
  prompt.placeholder = `Is this a complaint? {${columns.at(-1)}}`;
  const chips = columns.map((name) =>
    button(`{${name}}`, () => insert(`{${name}}`), { class: "small" }),
  );
  byId("columns").replaceChildren(...chips);
  const shortenings = columns.map((name) => new Option(`Shorten ${name}`, name));
  truncate.replaceChildren(new Option("Give it an error", ""), ...shortenings);
}

function insert(text) {
  prompt.setRangeText(text, prompt.selectionStart, prompt.selectionEnd, "end");
  prompt.dispatchEvent(new Event("input", { bubbles: true }));
  prompt.focus();
}

function readOrder() {
  return {
    prompt: prompt.value,
    fields: readFields(),
    system: system.value.trim() || null,
    max_tokens: maxTokens.value ? maxTokens.valueAsNumber : null,
    truncate: truncate.value || null,
    model: chosenModel(),
  };
}

async function reporting(action) {
  byId("job-problem").textContent = "";
  try {
    await action();
  } catch (error) {
    status.textContent = "";
    byId("job-problem").textContent = error.message;
  }
}

async function start() {
  status.textContent = "Checking the file…";
  const job = await postWithFile("internal/page/jobs", readOrder());
  closeFile();
  await refreshJobs();
  revealJob(job.id);
}

async function tryRows() {
  forgetTrial();
  const own = (trial = { order: readOrder() });
  status.textContent = "Trying…";
  const job = await postWithFile("internal/page/jobs", { ...own.order, trial: true });
  // Not awaited, so that one can start the job or try again while a slow trial runs.
  reporting(() => follow(own, job.id));
}

async function follow(own, jobId) {
  while (trial === own) {
    const job = await call("GET", `internal/page/jobs/${jobId}`).catch((error) => {
      if (error.status !== 404) throw error; // Otherwise the full run has taken its place.
    });
    if (trial !== own || !job) return;
    const running = job.trial && job.status === "in_progress";
    byId("job-problem").textContent = (running && job.problem) || "";
    if (!running) {
      own.verdict = verdict(job);
      byId("trial").replaceChildren(job.sample.rows.length ? answerTable(job.sample) : "");
      byId("trial").scrollIntoView({ block: "nearest" });
      markIfStale();
      return;
    }
    setText(status, `Trying… ${job.done + job.failed} of ${job.total}`);
    await pause(TRIAL_POLL_MILLISECONDS);
  }
}

function verdict(job) {
  if (!job.trial) return "A job below already asks this of this file.";
  if (job.failed) return `${job.failed} of ${counted(job.total, "row")} failed.`;
  return "The full run keeps these answers.";
}

function markIfStale() {
  if (!trial?.verdict) return;
  const stale = JSON.stringify(readOrder()) !== JSON.stringify(trial.order);
  byId("trial").classList.toggle("stale", stale);
  setText(status, stale ? "These answers are from before your last change." : trial.verdict);
}

function forgetTrial() {
  trial = null;
  status.textContent = "";
  byId("job-problem").textContent = "";
  byId("trial").replaceChildren();
}
