// The options that a new job takes from an earlier one, and that the form has no control for.

import { button, byId, element } from "./dom.js";
import { load, save } from "./saved.js";

let carried = {};

export const readCarried = () => carried;

export const startCarried = () => fillCarried(load("carried", {}));

export function fillCarried(given) {
  carried = given;
  save("carried", carried);
  byId("carried").hidden = !Object.keys(carried).length;
  byId("carried-list").replaceChildren(...Object.entries(carried).map(item));
}

function item([name, value]) {
  const remove = () => {
    fillCarried(Object.fromEntries(Object.entries(carried).filter(([each]) => each !== name)));
    byId("carried-list").dispatchEvent(new Event("input", { bubbles: true }));
    byId("add-field").focus();
  };
  const label = name.replaceAll("_", " ");
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return element(
    "li",
    {},
    element("span", { dir: "auto", title: text }, text),
    element("strong", {}, label),
    button("✕", remove, { class: "plain small", "aria-label": `Remove the option ${label}` }),
  );
}
