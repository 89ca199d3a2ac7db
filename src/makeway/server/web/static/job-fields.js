// The list of fields that each answer should have.

import { button, byId, columnPicker, element, offerColumns } from "./dom.js";
import { load, save } from "./saved.js";

const KINDS = {
  string: "Text",
  choice: "One of",
  boolean: "Yes or no",
  integer: "Whole number",
  number: "Number",
  list: "List of texts",
};

const list = byId("fields");
/** For each row, what reads it. */
const readers = new WeakMap();
let columns = [];

export function startFields() {
  load("fields", []).forEach(addField);
  list.addEventListener("input", () => save("fields", typed()));
  byId("add-field").addEventListener("click", () => addField({}).querySelector("input").focus());
}

export const hasLabels = ({ kind }) => kind === "choice" || kind === "boolean";

export function readFields() {
  return typed()
    .filter(({ name, detail }) => name.trim() || detail.trim())
    .map(({ name, kind, detail, meanings, truth }) => ({
      name,
      kind,
      truth: (hasLabels({ kind }) && truth) || null,
      ...(kind === "choice" ? { choices: choicesIn(detail), meanings } : { description: detail }),
    }));
}

export function fillFields(fields) {
  list.replaceChildren();
  for (const { choices, description, ...field } of fields)
    addField({ ...field, detail: field.kind === "choice" ? choices.join(", ") : description });
  save("fields", typed());
}

export function offerTruths(names) {
  columns = names;
  for (const picker of list.querySelectorAll(".truth select")) offerColumns(picker, columns);
}

const choicesIn = (detail) =>
  [...new Set(detail.split(",").map((each) => each.trim()))].filter(Boolean);

const typed = () => [...list.children].map((row) => readers.get(row)());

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
  const detail = element("input", { class: "detail", value: field.detail, oninput: explain });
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
  const row = element("li", {}, name, kind, detail, remove, describing, truth);

  function explain() {
    const isChoice = kind.value === "choice";
    const choices = isChoice ? choicesIn(detail.value) : [];
    detail.ariaLabel = isChoice ? "Choices" : "Description";
    detail.placeholder = isChoice ? "Choices, with commas between" : "What it means (optional)";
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

  readers.set(row, () => ({
    name: name.value,
    kind: kind.value,
    detail: detail.value,
    meanings: Object.fromEntries(meanings),
    truth: picker.value,
  }));
  explain();
  list.append(row);
  return row;
}
