// Edit a new job's examples, which the form lists or a file holds.

import { button, byId, element, setText } from "./dom.js";
import { counted } from "./format.js";
import { uploadOne } from "./job-file.js";
import { load, save } from "./saved.js";

let examples = [];
let file = null;

export const readExamples = () => ({ examples, example_file: file });

/** `form` has the prompt's `columns()`, the `fields()`, and `fault(message)` to show an error. */
export function startExamples(form) {
  fillExamples(load("examples", []), load("exampleFile", null));
  byId("add-example-file").addEventListener("click", () =>
    uploadOne((uploaded) => change(examples, uploaded)).catch((error) => form.fault(error.message)),
  );
  byId("add-example").addEventListener("click", () => openEditor(form));
  byId("remove-examples").addEventListener("click", () => change([], null));
}

export function fillExamples(listed, uploaded = null) {
  [examples, file] = [listed, uploaded];
  save("examples", examples);
  save("exampleFile", file);
  const items = examples.map((example) => {
    const text = example.text ?? Object.values(example.cells).join(" · ");
    const remove = () =>
      change(
        examples.filter((each) => each !== example),
        file,
      );
    return item(text, Object.values(example.answer).join(" · "), "Remove the example", remove);
  });
  const ofFile =
    file && item(file.name, "file", "Remove the file of examples", () => change(examples, null));
  byId("example-list").replaceChildren(...(ofFile ? [ofFile] : []), ...items);
  setText(byId("remove-examples"), `Remove ${counted(examples.length, "example")}`);
  byId("remove-examples").hidden = examples.length < 2;
}

/** Sets the examples that came with a field's labels, replacing those of earlier labels. */
export function replaceThemeExamples(field, pairs) {
  const added = pairs.map(([text, label]) => ({ text, answer: { [field]: label } }));
  fillExamples([...added, ...examples.filter((example) => example.text == null)], file);
}

function change(listed, uploaded) {
  fillExamples(listed, uploaded);
  byId("example-list").dispatchEvent(new Event("input", { bubbles: true }));
  byId("add-example-file").focus();
}

const item = (text, answer, action, remove) =>
  element(
    "li",
    {},
    element("span", { dir: "auto", title: text }, text),
    element("strong", {}, answer),
    button("✕", remove, { class: "plain small", "aria-label": action }),
  );

function openEditor(form) {
  const editor = byId("example-editor");
  const [columns, fields] = [form.columns(), form.fields()];
  if (!columns.length) return form.fault("Put a {column} in the prompt first.");
  const cells = columns.map((name) => [name, element("input", { dir: "auto" })]);
  const answers = (fields.length ? fields : [{ name: "output" }]).map(({ name, kind, choices }) => {
    const labels = kind === "boolean" ? ["true", "false"] : choices;
    const options = labels?.map((label) => new Option(label, label));
    return [
      name.trim(),
      labels ? element("select", {}, options) : element("input", { dir: "auto" }),
    ];
  });
  const valuesOf = (pairs) => Object.fromEntries(pairs.map(([name, { value }]) => [name, value]));
  const [[, first]] = cells;
  const add = () => {
    if (cells.some(([, { value }]) => value.trim()))
      change([...examples, { cells: valuesOf(cells), answer: valuesOf(answers) }], file);
    cells.forEach(([, input]) => (input.value = ""));
    first.focus();
  };
  const close = () => {
    editor.replaceChildren();
    byId("add-example").focus();
  };
  editor.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing || event.target.matches("button")) return;
    event.preventDefault();
    add();
  };
  editor.replaceChildren(
    ...[...cells, ...answers].map(([name, control]) =>
      element("label", {}, `Example's ${name}`, control),
    ),
    element(
      "div",
      { class: "actions wide" },
      button("Add", add),
      button("Done", close, { class: "plain" }),
    ),
  );
  first.focus();
}
