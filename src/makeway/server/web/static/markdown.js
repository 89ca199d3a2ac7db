// Show a text as Markdown while it grows. The server parses the text. What has arrived since the
// last parse is shown at once as plain text, so the stream never waits for the parser.

import { call } from "./api.js";
import { copyButton, element, pause, setText } from "./dom.js";

const LEAST_PAUSE_MILLISECONDS = 300;
/** Parsing takes the model's cores, so it gets a small share of the time. */
const PAUSE_BY_PARSING_TIME = 15;
const HOLDERS = "p, h2, h3, h4, h5, h6, th, td, pre > code";

export class MarkdownView {
  node = element("div", { class: "answer" });
  #fresh = element("span", { class: "fresh" });
  #text = "";
  #isWhole = false;
  #isParsing = false;
  /** The blocks on show, as JSON. Unchanged blocks stay in place, and so keep a selection. */
  #shown = [];
  #parsed = { length: 0, isWhole: false };
  #settled = { blocks: 0, length: 0 };

  update(text, isWhole) {
    this.#text = text;
    this.#isWhole = isWhole;
    this.#showFresh();
    if (!this.#isParsing) this.#parse();
  }

  async #parse() {
    this.#isParsing = true;
    const isBehind = () =>
      this.#parsed.length < this.#text.length || this.#parsed.isWhole !== this.#isWhole;
    try {
      while (this.#text && isBehind()) {
        const started = performance.now();
        await this.#parseOnce(this.#text, this.#isWhole);
        const taken = performance.now() - started;
        const until = started + Math.max(LEAST_PAUSE_MILLISECONDS, PAUSE_BY_PARSING_TIME * taken);
        while (!this.#isWhole && performance.now() < until) await pause(50);
      }
    } catch (error) {
      // The text stays plain. If the server refused it, as too long, parsing is not tried again.
      if (error.status) return;
    }
    this.#isParsing = false;
  }

  async #parseOnce(text, isWhole) {
    const from = isWhole ? { blocks: 0, length: 0 } : this.#settled;
    const rest = text.slice(from.length);
    const parsed = await call("POST", "internal/page/markdown", { text: rest });
    const lines = rest.split(/(?<=\n|\r(?!\n))/).slice(0, parsed.settled_lines);
    this.#settled = {
      blocks: from.blocks + parsed.settled_blocks,
      length: from.length + lines.join("").length,
    };
    this.#parsed = { length: text.length, isWhole };
    const blocks = [...this.#shown.slice(0, from.blocks), ...parsed.blocks.map(JSON.stringify)];
    let same = from.blocks;
    while (same < blocks.length && blocks[same] === this.#shown[same]) same += 1;
    this.#fresh.remove();
    [...this.node.children].slice(same).forEach((block) => block.remove());
    this.node.append(...parsed.blocks.slice(same - from.blocks).map(build));
    this.#shown = blocks;
    this.#showFresh();
  }

  #showFresh() {
    if (this.#parsed.length === this.#text.length) return this.#fresh.remove();
    // The parser drops the spaces at the end, which the next word needs.
    setText(
      this.#fresh,
      this.#text.slice(this.#text.slice(0, this.#parsed.length).trimEnd().length),
    );
    if (this.#fresh.parentNode) return;
    const last = this.node.lastElementChild;
    const holders = last?.matches(HOLDERS) ? [last] : [...(last?.querySelectorAll(HOLDERS) ?? [])];
    (holders.at(-1) ?? this.node).append(this.#fresh);
  }
}

/** Shows a question as it was typed, and formats its code once the server has found the code. */
export function questionNode(text) {
  const node = element("div", { class: "question", dir: "auto", hidden: !text }, text);
  if (/`|~~~/.test(text))
    call("POST", "internal/page/markdown", { text, is_question: true })
      .then(({ nodes }) => node.replaceChildren(...nodes.map(build)))
      .catch(() => {}); // The question stays plain.
  return node;
}

export function codeBlock(pieces, language, { wrapped = false } = {}) {
  const code = element("code", {}, pieces);
  const copy = copyButton(() => code.textContent);
  copy.classList.add("last");
  return element(
    "div",
    { class: wrapped ? "code-block wrapped" : "code-block" },
    element("div", { class: "actions" }, element("span", { class: "quiet" }, language), copy),
    element("pre", { dir: "ltr" }, code),
  );
}

function build(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...rest] = node;
  const children = rest.map(build);
  if (tag === "pre") return codeBlock(children, attributes.language);
  if (tag === "table") return element("div", { class: "table" }, element(tag, {}, children));
  if (tag === "a") {
    const { href } = attributes;
    return element(
      tag,
      { href, title: href, target: "_blank", rel: "noopener noreferrer" },
      children,
    );
  }
  // Headings move one level down, because the page already has an h1.
  if (/^h\d$/.test(tag)) return element(`h${Math.min(6, Number(tag[1]) + 1)}`, {}, children);
  return element(tag, tag === "p" ? { dir: "auto" } : attributes, children);
}
