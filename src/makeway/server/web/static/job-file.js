// The table of a new job: choose its file, upload it, and show it just as the job will read it.

import { call } from "./api.js";
import { byId } from "./dom.js";
import { counted } from "./format.js";
import { fileTable } from "./job-tables.js";
import { fillControls, load, save } from "./saved.js";

/** The server's limit, less room for the form around the file. */
const LARGEST_BYTES = 256 * 2 ** 20 - 4096;
const JOB_GONE =
  "The job whose rows the form used has been deleted. Choose a file: your form is kept.";
const NO_OPTIONS = { encoding: null, separator: null, header_row: null };

const reading = byId("reading");
/** The table's source as the server expects it: an `upload` or a `job`, a `name`, and options. */
let source = null;
/** The chosen file, which is kept until a reload so that it can be uploaded again. */
let file = null;
/** The latest preview: what it was `asked` with, and a promise that it has been `shown`. */
let preview = null;
let form;

/** `jobForm` has `prompt()`, `onChosen()` and `onPreview(table)`, which gets null for no table. */
export function startFile(jobForm) {
  form = jobForm;
  byId("drop-zone").addEventListener("click", () => byId("file").click());
  byId("file").addEventListener("change", ({ target }) => {
    chooseFile([...target.files]);
    target.value = "";
  });
  byId("remove-file").addEventListener("click", () => {
    closeFile();
    byId("drop-zone").focus();
  });
  byId("sheet").addEventListener("change", ({ target }) => {
    fillControls(reading, { header_row: null });
    change({ sheet: target.value, header_row: null });
  });
  reading.addEventListener("change", ({ target }) => {
    if (!target.reportValidity()) return;
    const value = target.type === "number" ? target.valueAsNumber : target.value;
    change({ [target.name]: target.value ? value : null });
  });
  const saved = load("source", null);
  if (saved) openSource(saved);
}

export function chooseFile(files) {
  if (!files.length) return;
  byId("new-job").scrollIntoView({ block: "start" });
  const [chosen] = files;
  const tooLarge =
    chosen.size > LARGEST_BYTES &&
    `${chosen.name} is larger than 256 MiB. Split it, or use makeway batch.`;
  const problem = files.length > 1 ? "A job has one file. Drop one at a time." : tooLarge;
  if (problem) {
    byId("file-problem").textContent = problem;
    const clear = () =>
      byId("file-problem").textContent === problem && byId("file-problem").replaceChildren();
    byId("new-job").addEventListener("input", clear, { once: true });
    return;
  }
  openSource({ name: chosen.name }, chosen).then(() => file === chosen && form.onChosen());
}

export function openSource(chosen, chosenFile = null) {
  if (source) closeFile();
  setSource(chosen, chosenFile);
  return readIfUnread();
}

export function closeFile() {
  // A job that was deleted while the form used its rows has stayed as a trial until now.
  if (source?.isDeleted) call("DELETE", `internal/page/jobs/${source.job}`).catch(() => {});
  setSource(null, null);
}

/**
 * Returns whether the form uses the job's rows. With `isDeleted`, it also notes that the job must
 * be deleted once the form is done with the rows.
 */
export function usesRowsOf(job, { isDeleted = false } = {}) {
  if (source?.job !== job.id) return false;
  if (isDeleted) save("source", Object.assign(source, { isDeleted }));
  return true;
}

/** Returns the options that decide which rows a job gets from the file. */
export const readingOptions = () =>
  ["sheet", ...Object.keys(NO_OPTIONS)].map((name) => source?.[name] ?? null);

/** Lets the user choose a further file, and calls `take` with its `upload` and its `name`. */
export function uploadOne(take) {
  const picker = byId("further-file");
  picker.value = "";
  picker.click();
  return new Promise((resolve) => (picker.onchange = resolve)).then(async () => {
    const [chosen] = picker.files;
    if (chosen) await take({ upload: await upload(chosen), name: chosen.name });
  });
}

/**
 * Previews the table, unless the preview is current, and resolves once it is shown. The columns
 * that the prompt names help to find the header row, so a new prompt may need a new preview.
 */
export function readIfUnread() {
  if (!source) return Promise.resolve();
  const names = [...new Set(form.prompt().match(/\{[^{}\n]+\}/g))].sort();
  const asked = JSON.stringify([form.prompt() === "", names]);
  if (preview?.asked !== asked) {
    preview = { asked };
    const thisPreview = preview;
    thisPreview.shown = read(thisPreview);
  }
  return preview.shown;
}

/** Posts `fields` with the source. Uploads the file again if the server no longer has it. */
export async function postWithFile(path, fields) {
  const [thisSource, thisFile] = [source, file];
  const send = async () => {
    thisSource.upload = await upload(thisFile);
    if (thisSource === source) save("source", source);
  };
  const post = () => call("POST", path, { ...thisSource, isDeleted: undefined, ...fields });
  if (!thisSource.upload && !thisSource.job) await send();
  try {
    return await post();
  } catch (error) {
    if (error.param !== "upload" || !thisFile) throw error;
    await send();
    return post();
  }
}

function change(options) {
  save("source", Object.assign(source, options));
  preview = null;
  readIfUnread();
}

async function read(thisPreview) {
  byId("file-size").textContent = "Reading…";
  try {
    const table = await postWithFile("internal/page/preview", { prompt: form.prompt() });
    if (preview === thisPreview) show(table);
  } catch (error) {
    if (preview !== thisPreview) return;
    const isJobGone = error.status === 404 && source.job;
    // A server that is down may come back, and will then still have the upload.
    if (error.isUnreachable) preview = null;
    else if (error.param === "upload" || error.status === 404 || !(source.upload ?? source.job))
      setSource(null, null);
    byId("file-size").textContent = "";
    byId("file-problem").textContent = isJobGone ? JOB_GONE : error.message;
  }
}

async function upload(chosen) {
  // Try reading first. Otherwise a folder, or a file that has changed, looks like a dead server.
  await chosen
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw new Error(`The browser can't read ${chosen.name}. If it has changed, choose it again.`);
    });
  const content = new FormData();
  content.append("file", chosen);
  return (await call("POST", "internal/page/uploads", content)).upload;
}

function setSource(chosen, chosenFile) {
  [source, file, preview] = [chosen, chosenFile, null];
  save("source", chosenFile ? null : chosen);
  fillControls(reading, { ...NO_OPTIONS, ...chosen });
  byId("drop-zone").hidden = Boolean(chosen);
  byId("file-head").hidden = !chosen;
  byId("file-name").textContent = chosen?.job ? `The rows of ${chosen.name}` : chosen?.name;
  byId("sheet").hidden = reading.hidden = true;
  reading.open = false;
  byId("file-problem").textContent = byId("file-assumed").textContent = "";
  byId("file-preview").replaceChildren();
  form.onPreview(null);
}

function show(table) {
  const { options, sheets, sheet, columns, count, assumed, problem } = table;
  byId("sheet").replaceChildren(
    ...sheets.map((name) => new Option(name, name, false, name === sheet)),
  );
  byId("sheet").hidden = sheets.length < 2;
  for (const control of reading.querySelectorAll("[name]"))
    control.closest("label").hidden = !options.includes(control.name);
  reading.hidden = !options.length;
  reading.open ||= Boolean(problem);
  byId("file-size").textContent = problem
    ? ""
    : `${counted(count, "row")}, ${counted(columns.length, "column")}`;
  byId("file-problem").textContent = problem ?? "";
  byId("file-assumed").textContent = assumed ?? "";
  byId("file-preview").replaceChildren(columns.length ? fileTable(table) : "");
  form.onPreview(table);
}
