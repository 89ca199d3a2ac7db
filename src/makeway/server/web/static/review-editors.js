// The two ways to give a value in the review: search among the labels, or type a text.
//
// Each editor has a `node`, and an `input` to focus. It calls `give` only on a clear choice.

import { button, element, setText } from "./dom.js";

const MOST_LISTED = 200;

const plain = (text) =>
  text
    .toLowerCase()
    .replace(/[\s_-]+/g, " ")
    .trim();

export function labelSearch(labels, { give, close }) {
  let [found, marked] = [[], -1];
  const list = element("ul", { id: "label-options", role: "listbox", "aria-label": "Labels" });
  const hint = element("p", { class: "quiet", role: "status" });
  const input = element("input", {
    role: "combobox",
    "aria-label": "Search the labels",
    "aria-controls": list.id,
    "aria-expanded": "true",
    "aria-autocomplete": "list",
    placeholder: "Search the labels",
    autocomplete: "off",
    oninput: search,
    onkeydown: onKey,
  });

  function search() {
    const typed = plain(input.value);
    found = labels.filter((label) => typed.split(" ").every((word) => plain(label).includes(word)));
    const exact = found.filter((label) => plain(label) === typed);
    found = [...new Set([...exact, ...found])].slice(0, MOST_LISTED);
    const option = (label, at) =>
      element("li", { id: `label-${at}`, role: "option", onclick: () => give(label) }, label);
    list.replaceChildren(...found.map(option));
    setText(hint, found.length ? "" : "No label has these words.");
    mark(typed && (found.length === 1 || exact.length === 1) ? 0 : -1);
  }

  function mark(at) {
    marked = at;
    [...list.children].forEach((node, index) => (node.ariaSelected = String(index === at)));
    input.setAttribute("aria-activedescendant", list.children[at]?.id ?? "");
    list.children[at]?.scrollIntoView({ block: "nearest" });
  }

  function onKey(event) {
    const { key } = event;
    if (event.isComposing) return;
    if (key === "ArrowDown") mark(Math.min(marked + 1, found.length - 1));
    else if (key === "ArrowUp") mark(Math.max(marked - 1, -1));
    else if (key === "Escape") close();
    else if (key !== "Enter") return;
    else if (marked >= 0) give(found[marked]);
    else if (found.length) setText(hint, "Several labels fit. Choose with ↓, or type more.");
    event.preventDefault();
  }

  search();
  return { node: element("div", { class: "editor" }, input, hint, list), input };
}

/** With `isQuoted`, the words that the user selects in the row's text are passed to `select`. */
export function textEditor(text, { give, close, isQuoted }) {
  let start = null;
  const save = () => give(input.value, start);
  const input = element(
    "textarea",
    { "aria-label": "Value", rows: 1, dir: "auto", oninput: () => (start = null) },
    text,
  );
  const onKey = (event) => {
    const saves = event.key === "Enter" && !event.shiftKey && !event.isComposing;
    if (!saves && event.key !== "Escape") return;
    event.preventDefault();
    (saves ? save : close)();
  };
  input.addEventListener("keydown", onKey);
  const select = (words, offset) => {
    input.value = words;
    start = offset;
  };
  const node = element(
    "div",
    { class: "editor" },
    input,
    isQuoted && element("p", { class: "quiet" }, "Select the words in the text, or type them."),
    element(
      "div",
      { class: "actions" },
      button("Save", save, { class: "small primary" }),
      isQuoted && button("Not stated", () => give(""), { class: "small" }),
      button("Cancel", close, { class: "small plain" }),
    ),
  );
  return { node, input, select, onKey };
}
