// The text of an extracted row, in which quotes are highlighted and words can be selected.
//
// The server counts offsets in code points, and JavaScript's strings count UTF-16 units.

import { call } from "./api.js";
import { element } from "./dom.js";

export class QuotedText {
  node = element("div", { dir: "auto" });
  #characters;
  #wholePath;
  #loading = null;
  #quotes = [];

  /** A text that the server has cut short is fetched from `wholePath` when it is first needed. */
  constructor(text, wholePath) {
    this.#characters = [...text];
    this.#wholePath = text.endsWith("…") ? wholePath : null;
    this.node.append(text);
  }

  async highlight(quotes) {
    this.#quotes = quotes;
    if (this.#wholePath) await (this.#loading ??= this.#load());
    const sorted = [...this.#quotes].sort((a, b) => a.start - b.start);
    const between = (from, to) => this.#characters.slice(from, to).join("");
    const nodes = [];
    let taken = 0;
    for (const { text, start } of sorted) {
      const [from, to] = [Math.max(start, taken), start + [...text].length];
      if (to <= from) continue;
      nodes.push(between(taken, from), element("mark", {}, between(from, to)));
      taken = to;
    }
    this.node.replaceChildren(...nodes, between(taken));
    const first = this.node.querySelector("mark");
    if (first) this.node.scrollTop = first.offsetTop - this.node.clientHeight / 3;
  }

  /** Shows or hides the highlights with a class, since new nodes would drop a selection. */
  setActive(isActive) {
    this.node.classList.toggle("active", isActive);
  }

  /** Returns the selected words and their offset, or null if they are not within this text. */
  selection() {
    const selected = getSelection();
    if (selected.isCollapsed) return null;
    const range = selected.getRangeAt(0);
    if (!this.node.contains(range.commonAncestorContainer)) return null;
    const before = new Range();
    before.setStart(this.node, 0);
    before.setEnd(range.startContainer, range.startOffset);
    return [range.toString(), [...before.toString()].length];
  }

  async #load() {
    try {
      this.#characters = [...(await call("GET", this.#wholePath)).text];
    } catch {
      this.#loading = null; // The beginning stays, and the next highlight tries again.
    }
  }
}
