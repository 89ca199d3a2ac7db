// The solved rows that a new job shows the model.

import { button, byId, element } from "./dom.js";
import { load, save } from "./saved.js";

let examples = [];

export const readExamples = () => examples;

export const startExamples = () => fillExamples(load("examples", []));

export function fillExamples(given) {
  examples = given;
  save("examples", examples);
  byId("examples").hidden = !examples.length;
  byId("example-list").replaceChildren(...examples.map(item));
}

function item(example) {
  const remove = () => {
    fillExamples(examples.filter((each) => each !== example));
    byId("example-list").dispatchEvent(new Event("input", { bubbles: true }));
    byId("add-field").focus();
  };
  const text = Object.values(example.cells).join(" · ");
  return element(
    "li",
    {},
    element("span", { dir: "auto", title: text }, text),
    element("strong", {}, Object.values(example.answer).join(" · ")),
    button("✕", remove, { class: "plain small", "aria-label": "Remove the example" }),
  );
}
