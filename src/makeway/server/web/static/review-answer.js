// Show one field of one row in the review, and save the user's correction of its answer.

import { button, element, setText } from "./dom.js";
import { number, percent } from "./format.js";
import { labelSearch, textEditor } from "./review-editors.js";
import { enqueue, postWhenBack, warn } from "./review-saving.js";

const AUTHORS = { model: "model", classifier: "classifier", example: "one of the examples" };

const inWords = (text) => (text === "" ? "no value" : text);

export class AnswerView {
  #value = button("", () => this.edit(), { class: "value", tabindex: -1, dir: "auto" });
  #state = element("span", { class: "state quiet" });
  #takeBack = button("↩", () => this.#review.mark(this, null), {
    "aria-label": "Take back",
    title: "Take back",
    tabindex: -1,
  });
  #editor = null;
  /** The changes that are on their way to the server, the newest last. */
  #pending = [];
  #fault = "";
  /** A row of the random sample stays in it, even if its correction is removed and restored. */
  #inSample = false;
  #answer;
  #review;

  /** `review` has the job's `path`, `isSample`, `mark(view, text, start)` and `onSaved(view)`. */
  constructor(answer, { field, labels, position, text, isNamed }, review) {
    Object.assign(this, { field, labels, position, text });
    [this.#answer, this.#review] = [answer, review];
    const confirm = button("✓", () => this.confirm(), {
      "aria-label": "Confirm",
      title: "Confirm",
      tabindex: -1,
    });
    this.node = element(
      "div",
      { class: "reviewed", tabindex: 0, role: "group", "aria-label": field },
      isNamed && element("strong", {}, field),
      element("div", { class: "actions" }, this.#value, confirm, this.#takeBack),
      this.#state,
    );
    this.#show();
  }

  /** The change that would restore the present correction, which undo keeps. */
  get current() {
    const { correction, quotes } = this.#answer;
    const quote = correction != null && !this.labels.length && quotes.length === 1 && quotes[0];
    const isScalar = quote && !/^[[{]/.test(correction);
    return this.#pending.at(-1) ?? (isScalar ? quote : { text: correction });
  }

  get #correction() {
    return this.#pending.length ? this.#pending.at(-1).text : this.#answer.correction;
  }

  get #shownText() {
    return this.#correction ?? this.#answer.given;
  }

  confirm() {
    const { start } = this.#pending.at(-1) ?? {};
    if (this.#shownText != null) this.#review.mark(this, this.#shownText, start);
  }

  highlight() {
    this.text?.highlight(this.#answer.quotes);
  }

  edit() {
    if (this.#editor) return this.closeEditor({ refocuses: true });
    const actions = {
      give: (text, start) => {
        this.closeEditor({ refocuses: true });
        this.#review.mark(this, text, start);
      },
      close: () => this.closeEditor({ refocuses: true }),
      isQuoted: Boolean(this.text),
    };
    this.#editor = this.labels.length
      ? labelSearch(this.labels, actions)
      : textEditor(this.#shownText ?? "", actions);
    this.node.append(this.#editor.node);
    this.#editor.input.focus();
    this.#editor.input.select();
    this.#editor.node.scrollIntoView({ block: "nearest" });
  }

  closeEditor({ refocuses = false } = {}) {
    const editor = this.#editor;
    this.#editor = null;
    if (refocuses) this.node.focus();
    editor?.node.remove();
  }

  /** Passes on Enter and Escape, since selecting words takes the focus from the editor. */
  passKeyToEditor(event) {
    this.#editor?.onKey?.(event);
    return Boolean(this.#editor);
  }

  /** While the editor is open, words that are selected in the row's text go into the editor. */
  takeSelection() {
    const selected = this.#editor?.select && this.text?.selection();
    if (selected) this.#editor.select(...selected);
  }

  /** A `text` of null takes the correction back. */
  save(text, start = null) {
    const change = { text, start };
    this.#pending.push(change);
    this.#fault = "";
    this.#show();
    enqueue(async () => {
      // Skip a change that was queued behind one that failed: the user had not yet seen why.
      if (this.#pending[0] !== change) return;
      await this.#send(change);
      this.#pending = this.#fault ? [] : this.#pending.slice(1);
      this.#show();
      this.#review.onSaved(this, { isRefused: Boolean(this.#fault) });
    });
  }

  async #send(change) {
    const { field, position } = this;
    this.#inSample ||= this.#review.isSample || this.#answer.in_sample;
    const row = `Row ${number(position + 1)}`;
    const about = { field, position, in_sample: this.#inSample, seen: this.#answer.time };
    try {
      const reply = await postWhenBack(`${this.#review.path}/corrections`, { ...change, ...about });
      this.#answer = reply.answer;
      if (reply.is_saved) return;
      const newer = reply.answer.correction;
      const now = newer == null ? "took its label back" : `gave it “${inWords(newer)}”`;
      this.#fault = "Changed in another tab";
      warn(`${row} was not saved, because another tab ${now} meanwhile. That is shown now.`);
    } catch (error) {
      this.#fault = "Not saved";
      warn(`${row} was not saved. ${error.message}`);
    }
  }

  #show() {
    const { given, author, confidence, before, in_sample: inSample } = this.#answer;
    const correction = this.#correction;
    const isSaving = this.#pending.length > 0;
    let kind = "";
    if (correction != null) kind = correction === given ? "confirmed" : "corrected";
    this.node.dataset.kind = isSaving ? "" : kind;
    setText(this.#value, inWords(this.#shownText ?? "no answer yet"));
    this.#value.classList.toggle("quiet", !this.#shownText);
    this.#takeBack.style.visibility = correction == null ? "hidden" : "";
    const words = {
      confirmed: ["Confirmed", inSample && "in the sample"],
      corrected: [
        given == null ? "Yours" : `Corrected from ${inWords(given)}`,
        inSample && "in the sample",
      ],
      "": [
        confidence != null && percent(confidence),
        AUTHORS[author],
        before != null && `was ${inWords(before)}`,
      ],
    };
    setText(
      this.#state,
      isSaving ? "Saving…" : [this.#fault, ...words[kind]].filter(Boolean).join(" · "),
    );
  }
}
