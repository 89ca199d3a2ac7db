// Ask what became of the fields and labels that corrections or examples have, and the form lacks.

import { byId, element } from "./dom.js";
import { number } from "./format.js";

const LEAVE = "leave";

const panel = byId("renames");
/** For each question's key, the drop-down list in which the user replies. */
const pickers = new Map();

/** Returns the new name for each answered question, or null where its values are to be dropped. */
export function readRenames() {
  const replied = [...pickers].filter(([, picker]) => picker.value);
  return Object.fromEntries(
    replied.map(([key, { value }]) => [key, value === LEAVE ? null : JSON.parse(value)]),
  );
}

export function forgetRenames() {
  pickers.clear();
  byId("rename-list").replaceChildren();
  panel.hidden = true;
}

export function askAboutRenames(questions) {
  for (const [key, picker] of pickers) {
    if (picker.value && !questions.some((question) => question.key === key)) continue;
    picker.closest("label").remove();
    pickers.delete(key);
  }
  for (const { key, prompt, field, label, count, choices } of questions) {
    const picker = element(
      "select",
      {},
      new Option("Choose…", ""),
      choices.map(
        (name) => new Option(prompt ? "They still hold" : `is now ${name}`, JSON.stringify(name)),
      ),
      new Option("Leave these behind", LEAVE),
    );
    const name = label == null ? `The field “${field}”` : `The label “${label}”`;
    const subject = prompt ? "Corrections for the earlier prompt" : name;
    pickers.set(key, picker);
    byId("rename-list").append(element("label", {}, `${subject} (${number(count)})`, picker));
  }
  panel.hidden = false;
  pickers.get(questions[0].key).focus();
}
