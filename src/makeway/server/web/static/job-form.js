// The form for a new job, in which the user writes a prompt, tries it and starts the job.

import { call } from "./api.js";
import { button, byId, offerColumns, setText, whileBusy } from "./dom.js";
import { counted } from "./format.js";
import { fillCarried, readCarried, startCarried } from "./job-carried.js";
import { fillExamples, readExamples, replaceThemeExamples, startExamples } from "./job-examples.js";
import {
  fillFields,
  fillLabels,
  hasLabels,
  offerFieldColumns,
  readFields,
  startFields,
} from "./job-fields.js";
import {
  closeFile,
  openSource,
  postWithFile,
  readIfUnread,
  readingOptions,
  startFile,
  uploadOne,
} from "./job-file.js";
import { refreshJobs, revealJob } from "./job-list.js";
import { askAboutRenames, forgetRenames, readRenames } from "./job-renames.js";
import { forgetTrial, markIfStale, resumeTrial, runTrial, startTrials } from "./job-trial.js";
import { chooseModel, chosenModel } from "./models.js";
import { fillControls, load, rememberControls, save } from "./saved.js";

const TYPING_MILLISECONDS = 400;

const form = byId("job-form");
const {
  task,
  column,
  locale,
  prompt,
  system,
  max_tokens: maxTokens,
  truncate,
  confidence,
  votes,
  sample,
} = form.elements;
let table = null;
let columns = [];

const isExtracting = () => task.value === "extract";
const showFault = (message) => setText(byId("job-problem"), message);

export function startJobForm() {
  rememberControls("job", form);
  startFields({ fromFile: labelsFromFile, fromThemes: findThemes });
  startExamples({ columns: columnsInPrompt, fields: readFields, fault: showFault });
  startTrials((index, found) =>
    takeLabels(index, found, `Found ${counted(found.labels.length, "theme")}.`),
  );
  startCarried();
  startFile({
    prompt: template,
    onPreview,
    onChosen: () => prompt.focus({ preventScroll: true }),
  });
  let typing = null;
  form.addEventListener("input", () => {
    save("unstarted", true);
    showFault("");
    clearTimeout(typing);
    typing = setTimeout(readIfUnread, TYPING_MILLISECONDS);
    onEdit();
  });
  form.addEventListener("shown", onEdit);
  byId("model").addEventListener("change", () => {
    showFault("");
    onEdit();
  });
  // A control that is folded away can't show what is wrong with it.
  byId("job-options").addEventListener("invalid", () => (byId("job-options").open = true), true);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    whileBusy([byId("try"), byId("start")], () => submit(event.submitter === byId("start")));
  });
  onEdit();
}

/** Fills the form with an earlier job's rows and settings. */
export function fillForm(job, settings) {
  const wouldLose = load("unstarted", false) && prompt.value.trim();
  if (wouldLose && !confirm("Replace the job that you are writing?")) return;
  fillControls(form, { prompt: "", system: null, max_tokens: null, truncate: null, ...settings });
  fillFields(settings.fields);
  fillExamples(settings.examples);
  fillCarried(settings.carried);
  chooseModel(job.model);
  form.dispatchEvent(new Event("input"));
  save("unstarted", false);
  byId("job-options").open = Boolean(settings.system || settings.truncate || settings.max_tokens);
  openSource({ job: job.id, name: job.name }).then(() =>
    (isExtracting() ? column : prompt).focus(),
  );
}

function onEdit() {
  const values = readFormValues();
  for (const part of form.querySelectorAll("[data-task]"))
    part.hidden = part.dataset.task !== task.value;
  prompt.required = !isExtracting();
  const mayHaveLabels =
    values.fields.some(hasLabels) || values.carried.schema || values.carried.choices;
  confidence.closest("label").hidden = !mayHaveLabels && !isExtracting();
  votes.closest("label").hidden ||= !mayHaveLabels;
  markIfStale(triedAs(values));
}

/** Returns all that a trial's answers depend on: the form values, and how the file is read. */
const triedAs = (values) => ({ ...values, reading: readingOptions() });

const template = () => (isExtracting() ? column.value && `{${column.value}}` : prompt.value);

const columnsInPrompt = () =>
  columns.filter((name) => prompt.value.toLowerCase().includes(`{${name.toLowerCase()}}`));

const contentOf = (preview) => JSON.stringify([preview?.columns, preview?.rows, preview?.count]);

function onPreview(preview) {
  const isSame = contentOf(preview) === contentOf(table);
  table = preview;
  form.hidden = !preview;
  setText(byId("start"), preview?.count ? `Start ${counted(preview.count, "row")}` : "Start");
  if (!preview) forgetRenames();
  if (isSame) return onEdit();
  forgetTrial();
  if (preview) resumeTrial();
  columns = (preview?.columns ?? [])
    .map((name) => name.trim().replace(/\s+/g, " "))
    .filter(Boolean);
  const chips = columns.map((name) =>
    button(`{${name}}`, () => insert(`{${name}}`), { class: "small" }),
  );
  byId("columns").replaceChildren(...chips);
  prompt.placeholder = columns.length ? `Is this a complaint? {${columns.at(-1)}}` : "";
  if (!preview?.count) return;
  offerColumns(truncate, columns, (name) => `Shorten ${name}`);
  const lengthAt = (at) => preview.rows.map((cells) => cells[at]).join("").length;
  const lengths = preview.columns.map((name, at) => (name.trim() ? lengthAt(at) : -1));
  const longest = preview.columns[lengths.indexOf(Math.max(...lengths))]
    .trim()
    .replace(/\s+/g, " ");
  const chosen = columns.includes(column.value) ? column.value : longest;
  column.replaceChildren(...columns.map((name) => new Option(name, name, false, name === chosen)));
  offerFieldColumns(columns, longest);
}

function insert(text) {
  prompt.setRangeText(text, prompt.selectionStart, prompt.selectionEnd, "end");
  prompt.dispatchEvent(new Event("input", { bubbles: true }));
  prompt.focus();
}

function readFormValues() {
  const ofTask = isExtracting()
    ? { column: column.value, locale: locale.value.trim() || null }
    : {
        system: system.value.trim() || null,
        max_tokens: maxTokens.value ? maxTokens.valueAsNumber : null,
        truncate: truncate.value || null,
        votes: Number(votes.value),
      };
  return {
    task: task.value,
    prompt: template(),
    fields: readFields(),
    ...readExamples(),
    carried: readCarried(),
    renames: readRenames(),
    confidence: confidence.checked,
    model: chosenModel().name,
    ...ofTask,
  };
}

async function reporting(action) {
  showFault("");
  try {
    await action();
  } catch (error) {
    byId("job-status").textContent = "";
    showFault(error.message);
    byId("job-problem").scrollIntoView({ block: "nearest" });
  }
}

function labelsFromFile(index) {
  const read = async (file) => {
    const found = await call("POST", "internal/page/labels", file);
    takeLabels(index, found, found.how);
  };
  reporting(() => uploadOne(read));
}

function findThemes(index, options) {
  const values = { ...options, prompt: `{${options.column}}`, model: chosenModel().name };
  const running = () =>
    runTrial({ field: index }, () => postWithFile("internal/page/themes", values));
  reporting(running).then(() => byId("job-status").scrollIntoView({ block: "nearest" }));
}

/**
 * Gives a field the labels that were found. Their examples answer only that field, so they are
 * dropped if the form has other fields.
 */
function takeLabels(index, { labels, examples }, remark) {
  const name = fillLabels(index, labels, remark);
  const canTeach = readFields().length === 1 && !isExtracting();
  replaceThemeExamples(name, canTeach ? examples : []);
  onEdit();
}

function submit(isStart) {
  return reporting(async () => {
    const [seen, asked] = [contentOf(table), template()];
    await readIfUnread();
    if (!table) return;
    if (isStart && (contentOf(table) !== seen || template() !== asked))
      throw new Error(
        "The prompt changed how the file is read. Check the table, then start again.",
      );
    const values = readFormValues();
    if (isStart) return start(values);
    await runTrial({ order: triedAs(values) }, () =>
      post({ ...values, sample: sample.valueAsNumber }),
    );
  });
}

/** Resolves to the job, or to null if the user must first say what was renamed. */
async function post(values) {
  const reply = await postWithFile("internal/page/jobs", values);
  if (!reply.questions) return reply;
  byId("job-status").textContent = "";
  askAboutRenames(reply.questions);
  return null;
}

async function start(values) {
  byId("job-status").textContent = "Checking the file…";
  const job = await post(values);
  if (!job) return;
  save("unstarted", false);
  fillCarried({});
  closeFile();
  await refreshJobs();
  revealJob(job.id);
}
