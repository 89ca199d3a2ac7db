// Markdown's blocks, as nodes. Any beginning of a text renders too, so that it can stream.

import { copyButton, element } from "./dom.js";
import { inline } from "./markdown-inline.js";

const DEEPEST = 12;
const FENCE = /^(?<indent> *)(?<marks>`{3,}|~{3,})(?<language>[^`]*)$/;
const HEADING = /^ {0,3}(?<marks>#{1,6}) +(?<title>.*)$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^(?<indent> *)(?:[-*+]|(?<number>\d{1,9})[.)]) +/;

const isBlank = (line) => !line.trim();
const indentOf = (line) => line.search(/[^ ]|$/);
const outdented = (line, width) => line.slice(Math.min(width, indentOf(line)));

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);

export function codeBlock(code, language, { wrapped = false } = {}) {
  const copy = copyButton(() => code);
  copy.classList.add("last");
  return element(
    "div",
    { class: wrapped ? "code-block wrapped" : "code-block" },
    element("div", { class: "actions" }, element("span", { class: "quiet" }, language), copy),
    element("pre", { dir: "ltr" }, element("code", {}, code)),
  );
}

// Each reader gives the block that starts at line `at` and the line after it, or nothing.
function blocks(lines, depth) {
  const readers =
    depth > DEEPEST ? [paragraph] : [fence, heading, rule, quote, list, table, paragraph];
  const nodes = [];
  for (let at = 0; at < lines.length;) {
    if (isBlank(lines[at])) {
      at += 1;
      continue;
    }
    for (const read of readers) {
      const found = read(lines, at, depth);
      if (!found) continue;
      nodes.push(found.node);
      at = found.end;
      break;
    }
  }
  return nodes;
}

function firstLine(lines, from, test) {
  let at = from;
  while (at < lines.length && !test(lines[at], at)) at += 1;
  return at;
}

function fence(lines, at) {
  const { indent, marks, language } = FENCE.exec(lines[at])?.groups ?? {};
  if (!marks) return null;
  const closing = new RegExp(`^\\s*${marks[0]}{${marks.length},}\\s*$`);
  const end = firstLine(lines, at + 1, (line) => closing.test(line));
  const code = lines.slice(at + 1, end).map((line) => outdented(line, indent.length));
  return { node: codeBlock(code.join("\n"), language.trim()), end: end + 1 };
}

function heading(lines, at) {
  const { marks, title } = HEADING.exec(lines[at])?.groups ?? {};
  // One level down, because the page has its own first heading.
  return (
    marks && { node: element(`h${Math.min(6, marks.length + 1)}`, {}, inline(title)), end: at + 1 }
  );
}

function rule(lines, at) {
  return RULE.test(lines[at]) && { node: element("hr"), end: at + 1 };
}

function quote(lines, at, depth) {
  const end = firstLine(lines, at, (line) => !QUOTE.test(line));
  if (end === at) return null;
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return { node: element("blockquote", {}, blocks(inner, depth + 1)), end };
}

function list(lines, at, depth) {
  const first = ITEM.exec(lines[at])?.groups;
  if (!first) return null;
  const node = element(first.number ? "ol" : "ul", { start: first.number });
  // Models indent by two whatever the marker's width, so that is enough to belong to an item.
  const inside = first.indent.length + 2;
  let end = at;
  for (;;) {
    const item = ITEM.exec(lines[end] ?? "");
    if (!item || Boolean(item.groups.number) !== Boolean(first.number) || RULE.test(lines[end]))
      break;
    const next = firstLine(lines, end + 1, (line) => !isBlank(line) && indentOf(line) < inside);
    const rest = lines.slice(end + 1, next).map((line) => outdented(line, item[0].length));
    node.append(element("li", {}, blocks([lines[end].slice(item[0].length), ...rest], depth + 1)));
    end = next;
  }
  return { node, end };
}

const cellsOf = (line) =>
  line
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/)
    .map((cell) => cell.trim());

function startsTable(lines, at) {
  const under = lines[at + 1] ?? "";
  return (
    lines[at].includes("|") &&
    under.includes("|") &&
    cellsOf(under).every((cell) => /^:?-+:?$/.test(cell))
  );
}

function table(lines, at) {
  if (!startsTable(lines, at)) return null;
  const end = firstLine(lines, at + 2, (line) => !line.includes("|"));
  const row = (tag, line) =>
    element(
      "tr",
      {},
      cellsOf(line).map((cell) => element(tag, {}, inline(cell))),
    );
  const head = element("thead", {}, row("th", lines[at]));
  const body = element(
    "tbody",
    {},
    lines.slice(at + 2, end).map((line) => row("td", line)),
  );
  return { node: element("div", { class: "table" }, element("table", {}, head, body)), end };
}

function paragraph(lines, at) {
  const interrupts = (line, index) =>
    isBlank(line) ||
    [FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line)) ||
    startsTable(lines, index);
  const end = firstLine(lines, at + 1, interrupts);
  return { node: element("p", { dir: "auto" }, inline(lines.slice(at, end).join("\n"))), end };
}
