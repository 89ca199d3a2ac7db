// The list of fields that each answer should have.

import { button, byId, element } from "./dom.js";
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

export function startFields() {
  load("fields", []).forEach(addField);
  list.addEventListener("input", () => save("fields", typed()));
  byId("add-field").addEventListener("click", () => addField({}).querySelector("input").focus());
}

export function readFields() {
  return typed()
    .filter(({ name, detail }) => name.trim() || detail.trim())
    .map(({ name, kind, detail }) =>
      kind === "choice"
        ? { name, kind, choices: detail.split(",") }
        : { name, kind, description: detail },
    );
}

function typed() {
  return [...list.children].map((row) => {
    const [name, kind, detail] = [...row.children].map((control) => control.value);
    return { name, kind, detail };
  });
}

function addField(field) {
  const name = element("input", {
    "aria-label": "Field name",
    placeholder: "Name",
    value: field.name,
  });
  const options = Object.entries(KINDS).map(
    ([value, label]) => new Option(label, value, false, value === field.kind),
  );
  const kind = element("select", { "aria-label": "Kind", onchange: explainDetail }, options);
  const detail = element("input", { class: "detail", value: field.detail });
  const remove = button("✕", removeField, { class: "plain", "aria-label": "Remove the field" });
  const row = element("li", {}, name, kind, detail, remove);

  function explainDetail() {
    const isChoice = kind.value === "choice";
    detail.ariaLabel = isChoice ? "Choices" : "Description";
    detail.placeholder = isChoice ? "Choices, with commas between" : "What it means (optional)";
  }

  function removeField() {
    row.remove();
    list.dispatchEvent(new Event("input", { bubbles: true }));
    byId("add-field").focus();
  }

  explainDetail();
  list.append(row);
  return row;
}
