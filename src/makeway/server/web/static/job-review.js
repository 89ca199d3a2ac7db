// The table in which a person checks a job's labels, the least confident first.

import { call } from "./api.js";
import { button, byId, element, pause, setText } from "./dom.js";
import { counted, number, percent } from "./format.js";

const ROWS_AHEAD = 10;
const RETRY_MILLISECONDS = 1000;
const NUMBERED = 9;

const dialog = byId("review");
const body = byId("review-rows");
const [fieldPicker, filter] = [byId("review-field"), byId("review-filter")];
/** For each line, what marks it with a label, or with null takes that back. */
const markers = new WeakMap();
/** What is listed. Its identity tells a late answer whether it is still wanted. */
let listing = null;
/** One after another, so that the last key counts. */
let saving = Promise.resolve();
let unsaved = 0;
let refusal = "";
let onExamples;
let path;

[fieldPicker, filter].forEach((picker) => picker.addEventListener("change", list));
byId("close-review").addEventListener("click", () => dialog.close());
byId("review-more").addEventListener("click", more);
byId("use-examples").addEventListener("click", () =>
  reporting(async () => {
    await saving;
    const { examples } = await call("GET", `${path}/examples`);
    if (!examples.length) throw new Error("Correct or confirm a row first.");
    dialog.close();
    onExamples(examples);
  }),
);
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
body.addEventListener("keydown", onKey);
body.addEventListener("focusin", ({ target }) => {
  if (body.children.length - target.closest("tr").sectionRowIndex <= ROWS_AHEAD) more();
});

/** `useExamples` is null if the form can't ask what this job asks. */
export function openReview(job, fields, useExamples) {
  [path, onExamples] = [`internal/page/jobs/${job.id}`, useExamples];
  setText(byId("review-title"), `Review ${job.name}`);
  fieldPicker.replaceChildren(...fields.map((name) => new Option(name, name)));
  fieldPicker.hidden = fields.length < 2;
  byId("use-examples").hidden = !useExamples;
  filter.value = "false";
  setText(byId("review-unsaved"), (refusal = ""));
  dialog.showModal();
  list().then(() => body.firstChild?.focus());
}

function list() {
  listing = { path, field: fieldPicker.value, reviewed: filter.value, after: {}, hasMore: true };
  body.replaceChildren();
  return more();
}

async function more() {
  const own = listing;
  if (own.isLoading || !own.hasMore) return;
  own.isLoading = true;
  await reporting(async () => {
    await saving;
    const query = new URLSearchParams({ field: own.field, reviewed: own.reviewed, ...own.after });
    const page = await call("GET", `${own.path}/review?${query}`);
    if (listing === own) show(own, page);
  });
  own.isLoading = false;
}

function show(own, { inputs, labels, rows, reviewed }) {
  own.count ??= reviewed;
  own.labels = labels;
  own.hasMore = rows.length > 0;
  if (rows.length) own.after = { rank: rows.at(-1).rank, position: rows.at(-1).position };
  const heads = ["Row", inputs.join(" · "), "Confidence", "Label"];
  byId("review-head").replaceChildren(...heads.map((name) => element("th", {}, name)));
  const keys = labels
    .slice(0, NUMBERED)
    .map((label, at) => element("span", {}, element("kbd", {}, `${at + 1}`), label));
  byId("review-keys").replaceChildren(...keys);
  body.append(...rows.map((row) => line(own, row)));
  byId("review-more").hidden = !own.hasMore;
  showCount(own);
}

function showCount(own) {
  const nothing = body.children.length ? "" : " No row is in this list.";
  setText(byId("review-count"), `You have reviewed ${counted(own.count, "row")}.${nothing}`);
}

function line(own, row) {
  const options = own.labels.map((label) => new Option(label, label));
  const onchange = () => mark(picker.value);
  const picker = element("select", { "aria-label": "Label", tabindex: -1, onchange }, options);
  const state = element("span", { class: "state quiet" });
  const confirm = button("✓", () => mark(picker.value), { "aria-label": "Confirm", tabindex: -1 });
  const node = element(
    "tr",
    { tabindex: 0 },
    element("td", {}, number(row.position + 1)),
    element(
      "td",
      { class: "text" },
      row.cells.map((text) => element("div", { dir: "auto" }, text)),
    ),
    element("td", {}, row.confidence == null ? "" : percent(row.confidence)),
    element("td", { class: "label" }, element("div", { class: "actions" }, picker, confirm), state),
  );

  function showMark(label, isSaved) {
    picker.value = label ?? row.label;
    const kind = label == null ? "" : label === row.label ? "confirmed" : "corrected";
    node.className = isSaved ? kind : "";
    const words = { confirmed: "Confirmed", corrected: `Corrected from ${row.label}` };
    setText(state, isSaved ? (words[kind] ?? "") : "Saving…");
  }

  function mark(label) {
    showMark(label, false);
    unsaved += 1;
    saving = saving.then(async () => {
      if (await saved(own.path, { field: own.field, position: row.position, label })) {
        own.count += (label != null) - (row.correction != null);
        row.correction = label;
      }
      unsaved -= 1;
      showMark(row.correction, true);
      if (row.correction !== label) setText(state, "Not saved");
      if (listing === own) showCount(own);
    });
  }

  markers.set(node, { mark, picker });
  showMark(row.correction, true);
  return node;
}

/** While the server is away, this label and those after it wait. */
async function saved(jobPath, correction) {
  for (;;) {
    try {
      await call("POST", `${jobPath}/corrections`, correction);
      setText(byId("review-unsaved"), refusal);
      return true;
    } catch (error) {
      if (!error.isUnreachable)
        refusal = `Row ${number(correction.position + 1)} was not saved. ${error.message}`;
      const waiting =
        "The server doesn't answer. Keep this tab open: your labels are saved when it is back.";
      setText(byId("review-unsaved"), error.isUnreachable ? waiting : refusal);
      if (!error.isUnreachable) return false;
      await pause(RETRY_MILLISECONDS);
    }
  }
}

function onKey(event) {
  const { key, target } = event;
  const node = target.closest("tr");
  const { mark, picker } = markers.get(node);
  if (event.ctrlKey || event.metaKey || event.altKey || (target !== node && key !== "Enter"))
    return;
  const label =
    key === "Enter" ? picker.value : /^[1-9]$/.test(key) ? listing.labels[key - 1] : null;
  if (label != null) mark(label);
  if (label != null || key === "ArrowDown" || key === "j") (node.nextSibling ?? node).focus();
  else if (key === "ArrowUp" || key === "k") node.previousSibling?.focus();
  else if (key === "Backspace" || key === "Delete") mark(null);
  else if (key === " ") picker.focus();
  else return;
  event.preventDefault();
}

async function reporting(action) {
  try {
    await action();
    setText(byId("review-problem"), "");
  } catch (error) {
    setText(byId("review-problem"), error.message);
  }
}
