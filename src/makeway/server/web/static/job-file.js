// The file of a new job: choose it, upload it and show its first rows.

import { call } from "./api.js";
import { byId } from "./dom.js";
import { counted } from "./format.js";
import { fileTable } from "./job-tables.js";
import { load, save } from "./saved.js";

/** The server's limit, less room for the form around the file. */
const LARGEST_BYTES = 256 * 2 ** 20 - 4096;

/** `{ upload, name, sheet }` as the server wants it, and until a reload the `file` itself. */
let source = null;
let form;

/** `form` gives the `prompt()`, and is told `onPreview(preview)`, with null if there is no file. */
export function startFile(jobForm) {
  form = jobForm;
  byId("drop-zone").addEventListener("click", () => byId("file").click());
  byId("file").addEventListener("change", ({ target }) => {
    choose([...target.files]);
    target.value = "";
  });
  byId("remove-file").addEventListener("click", () => {
    closeFile();
    byId("drop-zone").focus();
  });
  byId("sheet").addEventListener("change", ({ target }) => {
    source.sheet = target.value;
    readAgain();
  });
  acceptDrops();
  const saved = load("source", null);
  if (saved) open(saved);
}

/** The server keeps an upload only for a while, so this sends the file again if it must. */
export async function postWithFile(path, fields) {
  const own = source;
  const post = () => call("POST", path, { ...described(own), ...fields });
  own.upload ??= await upload(own.file);
  try {
    return await post();
  } catch (error) {
    if (error.param !== "upload" || !own.file) throw error;
    own.upload = await upload(own.file);
    return post();
  }
}

export function closeFile() {
  // If this fails, the server removes the upload later by itself.
  if (source?.upload) call("DELETE", `internal/page/uploads/${source.upload}`).catch(() => {});
  setSource(null);
}

/** The prompt's columns tell the reader which row is the header. */
export async function readAgain(prompt = "") {
  const own = source;
  const asked = (own.asked = Symbol());
  const isCurrent = () => source === own && own.asked === asked;
  try {
    const preview = await postWithFile("internal/page/preview", { prompt });
    if (isCurrent()) show(preview);
  } catch (error) {
    if (!isCurrent()) return;
    setSource(null);
    byId("file-problem").textContent = error.message;
  }
}

const described = ({ upload, name, sheet }) => ({ upload, name, sheet });

function choose(files) {
  if (!files.length) return;
  const [file] = files;
  const tooLarge =
    file.size > LARGEST_BYTES &&
    `${file.name} is larger than 256 MiB. Split it, or use makeway batch.`;
  const problem = files.length > 1 ? "A job has one file. Drop one at a time." : tooLarge;
  if (problem) {
    byId("file-problem").textContent = problem;
    return;
  }
  closeFile();
  open({ name: file.name, file }).then(() => {
    if (source?.file === file) form.onChosen();
  });
}

function open(chosen) {
  setSource(chosen);
  return readAgain(chosen.file ? "" : form.prompt());
}

async function upload(file) {
  // Otherwise a folder, or a file that was saved again meanwhile, looks like a dead server.
  await file
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw new Error(`The browser can't read ${file.name}. If it has changed, choose it again.`);
    });
  const content = new FormData();
  content.append("file", file);
  return (await call("POST", "internal/page/uploads", content)).upload;
}

function setSource(chosen) {
  source = chosen;
  save("source", null);
  byId("drop-zone").hidden = Boolean(chosen);
  byId("file-head").hidden = !chosen;
  byId("file-name").textContent = chosen?.name ?? "";
  byId("file-size").textContent = "Reading…";
  byId("sheet").hidden = true;
  byId("file-problem").textContent = byId("file-assumed").textContent = "";
  byId("file-preview").replaceChildren();
  form.onPreview(null);
}

function show(preview) {
  const { sheets, sheet, columns, count, assumed, problem } = preview;
  source.sheet = sheet;
  save("source", described(source));
  byId("sheet").replaceChildren(
    ...sheets.map((name) => new Option(name, name, false, name === sheet)),
  );
  byId("sheet").hidden = sheets.length < 2;
  byId("file-size").textContent = problem
    ? ""
    : `${counted(count, "row")}, ${counted(columns.length, "column")}`;
  byId("file-problem").textContent = problem ?? "";
  byId("file-assumed").textContent = assumed ?? "";
  byId("file-preview").replaceChildren(columns.length ? fileTable(preview) : "");
  form.onPreview(preview);
}

/** Anywhere on the page: beside a smaller target, the browser would leave to open the file. */
function acceptDrops() {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.add("dragging");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.remove("dragging");
    location.hash = "#jobs";
    choose([...event.dataTransfer.files]);
  });
}
