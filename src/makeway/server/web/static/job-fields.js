// The list of fields that each answer should have.

import { button, byId, columnPicker, element, offerColumns, setText } from "./dom.js";
import { load, save } from "./saved.js";

const KINDS = {
  string: "Text",
  choice: "One of",
  boolean: "Yes or no",
  integer: "Whole number",
  number: "Number",
  date: "Date",
  list: "List of texts",
};

const list = byId("fields");
/** For each row of the list, a function to `read` the row, and one to set its `labels`. */
const rows = new WeakMap();
let columns = [];
let longestColumn = "";
let sources;

/** `callbacks` finds a field's labels, with `fromFile(index)` or `fromThemes(index, options)`. */
export function startFields(callbacks) {
  sources = callbacks;
  load("fields", []).forEach(addField);
  list.addEventListener("input", () => save("fields", typed()));
  byId("add-field").addEventListener("click", () => addField({}).querySelector("input").focus());
}

export const hasLabels = ({ kind }) => kind === "choice" || kind === "boolean";

export function readFields() {
  return typed().map(({ name, kind, detail, meanings, truth }) => ({
    name,
    kind,
    truth: (hasLabels({ kind }) && truth) || null,
    ...(kind === "choice" ? { choices: choicesIn(detail), meanings } : { description: detail }),
  }));
}

export function fillFields(fields) {
  list.replaceChildren();
  for (const { choices, description, ...field } of fields)
    addField({ ...field, detail: field.kind === "choice" ? choicesAsText(choices) : description });
  save("fields", typed());
}

/** Gives a field these pairs of a label and its description. Returns the field's name. */
export function fillLabels(index, labels, remark) {
  return rows.get(list.children[index] ?? addField({})).labels(labels, remark);
}

/** Offers the table's columns in each field. Themes are sought in `longest` by default. */
export function offerFieldColumns(names, longest) {
  [columns, longestColumn] = [names, longest];
  for (const picker of list.querySelectorAll(".truth select")) offerColumns(picker, columns);
  list.querySelectorAll(".sources select").forEach(offerTexts);
}

function offerTexts(picker) {
  const chosen = columns.includes(picker.value) ? picker.value : longestColumn;
  picker.replaceChildren(...columns.map((name) => new Option(`in ${name}`, name)));
  picker.value = chosen;
}

/** Splits the typed choices at line breaks if there are any, or else at commas. */
function choicesIn(detail) {
  const parts = detail.trim().split(detail.trim().includes("\n") ? "\n" : ",");
  return [...new Set(parts.map((each) => each.trim()))].filter(Boolean);
}

const choicesAsText = (choices) =>
  choices.join(choices.some((each) => each.includes(",")) ? "\n" : ", ");

const typed = () => [...list.children].map((row) => rows.get(row).read());

function addField(field) {
  const meanings = new Map(Object.entries(field.meanings ?? {}));
  const name = element("input", {
    "aria-label": "Field name",
    placeholder: "Name",
    value: field.name,
  });
  const options = Object.entries(KINDS).map(
    ([value, label]) => new Option(label, value, false, value === field.kind),
  );
  const kind = element("select", { "aria-label": "Kind", oninput: explain }, options);
  const detail = element("textarea", { class: "detail", rows: 1, oninput: explain }, field.detail);
  const remove = button("✕", removeField, { class: "plain", "aria-label": "Remove the field" });
  const descriptions = element("div", { class: "meanings" });
  const title = element("summary", {}, "Describe the choices");
  const describing = element(
    "details",
    { class: "wide", open: meanings.size > 0 },
    title,
    descriptions,
  );
  const picker = columnPicker(columns, field.truth);
  const truth = element("label", { class: "truth wide" }, "Column with the true labels", picker);
  const remark = element("p", { class: "quiet wide", role: "status", hidden: true });
  const finders = labelSources(() => [...list.children].indexOf(row));
  const row = element("li", {}, name, kind, detail, remove, finders, remark, describing, truth);

  function explain() {
    const isChoice = kind.value === "choice";
    const choices = isChoice ? choicesIn(detail.value) : [];
    detail.ariaLabel = isChoice ? "Choices" : "Description";
    detail.placeholder = isChoice ? "Choices, with commas between" : "What it means (optional)";
    finders.hidden = !isChoice;
    describing.hidden = !choices.length;
    truth.hidden = !hasLabels({ kind: kind.value });
    descriptions.replaceChildren(...choices.map(meaningOf));
  }

  function meaningOf(choice) {
    const oninput = ({ target }) => meanings.set(choice, target.value);
    const attributes = { value: meanings.get(choice), placeholder: "When it fits", dir: "auto" };
    return element("label", {}, choice, element("input", { ...attributes, oninput }));
  }

  function removeField() {
    row.remove();
    list.dispatchEvent(new Event("input", { bubbles: true }));
    byId("add-field").focus();
  }

  function labels(pairs, text) {
    meanings.clear();
    pairs.forEach(([label, meaning]) => meanings.set(label, meaning));
    name.value = name.value.trim() || "label";
    kind.value = "choice";
    detail.value = choicesAsText([...meanings.keys()]);
    setText(remark, text);
    remark.hidden = false;
    detail.dispatchEvent(new Event("input", { bubbles: true }));
    return name.value;
  }

  const read = () => ({
    name: name.value,
    kind: kind.value,
    detail: detail.value,
    meanings: Object.fromEntries(meanings),
    truth: picker.value,
  });
  rows.set(row, { read, labels });
  explain();
  list.append(row);
  return row;
}

function labelSources(indexOfField) {
  const column = element("select", { "aria-label": "Column to find themes in" });
  const count = element("input", {
    type: "number",
    min: 2,
    max: 1000,
    "aria-label": "Number of themes",
    placeholder: "Count",
  });
  const findThemes = () =>
    count.reportValidity() &&
    sources.fromThemes(indexOfField(), {
      column: column.value,
      count: count.valueAsNumber || null,
    });
  offerTexts(column);
  return element(
    "div",
    { class: "actions sources wide" },
    button("Labels from a file", () => sources.fromFile(indexOfField()), { class: "small" }),
    button("Find themes", findThemes, { class: "small" }),
    column,
    count,
  );
}
