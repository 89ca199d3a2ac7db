// What to ask about each row: write it, try it and start it.

import { button, byId, offerColumns, setText, whileBusy } from "./dom.js";
import { counted } from "./format.js";
import { fillCarried, readCarried, startCarried } from "./job-carried.js";
import { fillExamples, readExamples, startExamples } from "./job-examples.js";
import { fillFields, hasLabels, offerTruths, readFields, startFields } from "./job-fields.js";
import { closeFile, openSource, postWithFile, readIfUnread, startFile } from "./job-file.js";
import { refreshJobs, revealJob } from "./job-list.js";
import { forgetTrial, markIfStale, startTrial } from "./job-trial.js";
import { chooseModel, chosenModel } from "./models.js";
import { fillControls, load, rememberControls, save } from "./saved.js";

const TYPING_MILLISECONDS = 400;

const form = byId("job-form");
const {
  prompt,
  system,
  max_tokens: maxTokens,
  truncate,
  confidence,
  votes,
  sample,
} = form.elements;
let table = null;

export function startJobForm() {
  rememberControls("job", form);
  startFields();
  startExamples();
  startCarried();
  startFile({
    prompt: () => prompt.value,
    onPreview,
    onChosen: () => prompt.focus({ preventScroll: true }),
  });
  let typing = null;
  form.addEventListener("input", () => {
    save("unstarted", true);
    clearTimeout(typing);
    typing = setTimeout(readIfUnread, TYPING_MILLISECONDS);
    onEdit();
  });
  form.addEventListener("shown", onEdit);
  byId("model").addEventListener("change", onEdit);
  // A control that is folded away can't show what is wrong with it.
  byId("job-options").addEventListener("invalid", () => (byId("job-options").open = true), true);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    whileBusy([byId("try"), byId("start")], () => submit(event.submitter === byId("start")));
  });
  onEdit();
}

/** With a job's rows and settings. */
export function fillForm(job, settings) {
  const wouldLose = load("unstarted", false) && prompt.value.trim();
  if (wouldLose && !confirm("Replace the job that you are writing?")) return;
  fillControls(form, settings);
  fillFields(settings.fields);
  fillExamples(settings.examples);
  fillCarried(settings.carried);
  chooseModel(job.model);
  form.dispatchEvent(new Event("input"));
  save("unstarted", false);
  byId("job-options").open = Boolean(settings.system || settings.truncate || settings.max_tokens);
  openSource({ job: job.id, name: job.name }).then(() => prompt.focus());
}

function onEdit() {
  const order = readOrder();
  const mayHaveLabels = order.fields.some(hasLabels) || order.carried.schema || order.carried.choices;
  for (const control of [confidence, votes]) control.closest("label").hidden = !mayHaveLabels;
  markIfStale(order);
}

const contentOf = (preview) => JSON.stringify([preview?.columns, preview?.rows, preview?.count]);

function onPreview(preview) {
  const isSame = contentOf(preview) === contentOf(table);
  table = preview;
  form.hidden = !preview;
  setText(byId("start"), preview?.count ? `Start ${counted(preview.count, "row")}` : "Start");
  if (isSame) return;
  forgetTrial();
  const columns = (preview?.columns ?? [])
    .map((name) => name.trim().replace(/\s+/g, " "))
    .filter(Boolean);
  const chips = columns.map((name) =>
    button(`{${name}}`, () => insert(`{${name}}`), { class: "small" }),
  );
  byId("columns").replaceChildren(...chips);
  prompt.placeholder = columns.length ? `Is this a complaint? {${columns.at(-1)}}` : "";
  if (!preview?.count) return;
  offerColumns(truncate, columns, (name) => `Shorten ${name}`);
  offerTruths(columns);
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
    examples: readExamples(),
    carried: readCarried(),
    system: system.value.trim() || null,
    max_tokens: maxTokens.value ? maxTokens.valueAsNumber : null,
    truncate: truncate.value || null,
    confidence: confidence.checked,
    votes: Number(votes.value),
    model: chosenModel().name,
  };
}

async function submit(isStart) {
  byId("job-problem").textContent = "";
  try {
    const [seen, asked] = [contentOf(table), prompt.value];
    await readIfUnread();
    if (!table) return;
    if (isStart && (contentOf(table) !== seen || prompt.value !== asked))
      throw new Error(
        "The prompt changed how the file is read. Check the table, then start again.",
      );
    await (isStart ? start() : startTrial(readOrder(), sample.valueAsNumber));
  } catch (error) {
    byId("job-status").textContent = "";
    byId("job-problem").textContent = error.message;
  }
}

async function start() {
  byId("job-status").textContent = "Checking the file…";
  const job = await postWithFile("internal/page/jobs", readOrder());
  save("unstarted", false);
  fillCarried({});
  closeFile();
  await refreshJobs();
  revealJob(job.id);
}
