// Show one list of the review. It loads rows as they are needed, and handles keys and undo.

import { call } from "./api.js";
import { byId, element, setText } from "./dom.js";
import { number } from "./format.js";
import { AnswerView } from "./review-answer.js";
import { keysFor } from "./review-keys.js";
import { allSaved, warn } from "./review-saving.js";
import { QuotedText } from "./review-text.js";

const ROWS_AHEAD = 10;

const body = byId("review-rows");

export class ReviewList {
  /** The answers of all rows, in the order in which the focus visits them. */
  #views = [];
  #positions = [];
  #active = null;
  /** Each entry has a `view`, and the `text` and `start` that it had before a change. */
  #history = [];
  #hasJustMarked = false;
  #isLoading = false;
  #isAtEnd = false;
  #isClosed = false;

  /** `listing` is "doubtful", "sample" or "reviewed", and `field` decides the order. */
  constructor({ path, fields, isExtracted, field, listing, onChange }) {
    Object.assign(this, { path, fields, isExtracted, field, listing, onChange });
    this.isSample = listing === "sample";
    body.replaceChildren();
    byId("review-undo").disabled = true;
  }

  get isInUse() {
    return this.#history.length > 0 || Boolean(body.querySelector(".editor"));
  }

  close() {
    this.#isClosed = true;
  }

  /** Loads more rows near the end of the list. A running job adds rows, so no end is final. */
  async catchUp() {
    const rowsAhead =
      (this.#views.length - 1 - this.#views.indexOf(this.#active)) / this.fields.length;
    if (this.#isAtEnd || rowsAhead <= ROWS_AHEAD) await this.more();
  }

  async more() {
    if (this.#isLoading) return;
    this.#isLoading = true;
    try {
      await allSaved();
      const wanted = { field: this.field, listing: this.listing, shown: this.#positions };
      const page = await call("POST", `${this.path}/review`, wanted);
      if (this.#isClosed) return;
      this.#show(page);
      setText(byId("review-problem"), "");
    } catch (error) {
      if (!this.#isClosed) setText(byId("review-problem"), error.message);
    } finally {
      this.#isLoading = false;
    }
  }

  focusFirst() {
    if (!this.#isClosed) this.#views[0]?.node.focus();
  }

  mark(view, text, start) {
    this.#history.push({ view, ...view.current });
    byId("review-undo").disabled = false;
    warn("");
    view.save(text, start);
    if (text != null) this.#move(view, 1);
    this.#hasJustMarked = true;
  }

  undo() {
    const { view, text, start } = this.#history.pop() ?? {};
    view?.node.focus();
    view?.save(text, start);
    byId("review-undo").disabled = !this.#history.length;
    this.#hasJustMarked = true;
  }

  onSaved(view, { isRefused }) {
    if (isRefused) this.#history = this.#history.filter((entry) => entry.view !== view);
    if (view === this.#active) view.highlight();
    this.onChange();
  }

  onFocus(target) {
    const view = this.#views.find((each) => each.node.contains(target));
    if (!view || view === this.#active) return;
    this.#active?.closeEditor();
    this.#active?.text?.setActive(false);
    [this.#active, this.#hasJustMarked] = [view, false];
    view.text?.setActive(true);
    view.highlight();
    this.#showKeys(view.labels);
    if (!this.#isAtEnd) this.catchUp();
  }

  onSelection() {
    this.#active?.takeSelection();
  }

  onKey(event) {
    const { key, target } = event;
    const view = this.#active;
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const isElsewhere = !target.closest(".editor, button, select");
    if (!event.defaultPrevented && isElsewhere && view?.passKeyToEditor(event)) return;
    if (hasModifier || !view?.node.contains(target) || target.closest(".editor")) return;
    if (target !== view.node && [" ", "Enter"].includes(key)) return; // A button has the focus.
    const label = keysFor(view.labels).get(key);
    if (label != null) this.mark(view, label);
    else if (key === "Enter") view.confirm();
    else if (key === "ArrowDown" || key === "j") this.#move(view, 1);
    else if (key === "ArrowUp" || key === "k") this.#move(view, -1);
    else if (key === " ") view.edit();
    else if (key !== "Backspace" && key !== "Delete") return;
    else if (this.#hasJustMarked || view.current.text == null) this.undo();
    else this.mark(view, null);
    event.preventDefault();
  }

  #move(view, step) {
    (this.#views[this.#views.indexOf(view) + step] ?? view).node.focus();
    this.#hasJustMarked = false;
  }

  #showKeys(labels) {
    const key = ([digit, label]) => element("span", {}, element("kbd", {}, digit), label);
    byId("review-keys").replaceChildren(...[...keysFor(labels)].map(key));
  }

  #show({ inputs, labels, rows, is_last: isLast, is_running: isRunning }) {
    const wasEmpty = !this.#views.length;
    this.#isAtEnd = isLast;
    const heads = ["Row", inputs.join(" · "), this.fields.length > 1 ? "Answers" : this.fields[0]];
    byId("review-head").replaceChildren(...heads.map((name) => element("th", {}, name)));
    body.append(...rows.map((row) => this.#line(row, labels)));
    byId("review-more").hidden = isLast;
    const nothing = this.#views.length ? "" : "No row is in this list.";
    const waiting = isRunning && this.listing !== "reviewed" && "More rows come as the job runs.";
    setText(byId("review-end"), isLast ? waiting || nothing : "");
    if (wasEmpty && !document.activeElement.matches("select")) this.focusFirst();
  }

  #line({ position, cells, answers }, labels) {
    const text = this.isExtracted
      ? new QuotedText(cells[0], `${this.path}/text?position=${position}`)
      : null;
    const isNamed = this.fields.length > 1;
    const views = this.fields.map((field, at) => {
      const about = { field, labels: labels[at], position, text, isNamed };
      return new AnswerView(answers[at], about, this);
    });
    this.#views.push(...views);
    this.#positions.push(position);
    const texts = text?.node ?? cells.map((each) => element("div", { dir: "auto" }, each));
    return element(
      "tr",
      {},
      element("td", {}, number(position + 1)),
      element("td", { class: "text" }, texts),
      element(
        "td",
        { class: "label" },
        views.map((view) => view.node),
      ),
    );
  }
}
