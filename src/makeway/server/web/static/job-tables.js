// The small tables that show a file's first rows, and a job's first answers.

import { element } from "./dom.js";
import { number } from "./format.js";

const cell = (tag, text, attributes) =>
  element(tag, attributes, element("div", { dir: "auto" }, text));

function table(label, head, rows) {
  const body = element(
    "tbody",
    {},
    rows.map((cells) => element("tr", {}, cells)),
  );
  const content = element("table", {}, element("thead", {}, element("tr", {}, head)), body);
  return element(
    "div",
    { class: "table", role: "region", "aria-label": label, tabindex: 0 },
    content,
  );
}

export function fileTable({ columns, rows }) {
  const head = columns.map((name) => cell("th", name));
  return table(
    "The first rows",
    head,
    rows.map((cells) => cells.map((text) => cell("td", text))),
  );
}

export function answerTable({ inputs, answers, rows }) {
  const cells = (tag, texts) =>
    texts.map((text, index) => cell(tag, text, { class: index > inputs.length && "added" }));
  const body = rows.map((row) => {
    const all = cells("td", [number(row.number), ...row.cells]);
    if (!row.error) return all;
    return [
      ...all.slice(0, 1 + inputs.length),
      cell("td", row.error, { class: "failed", colspan: answers.length }),
    ];
  });
  return table("The first answers", cells("th", ["Row", ...inputs, ...answers]), body);
}
