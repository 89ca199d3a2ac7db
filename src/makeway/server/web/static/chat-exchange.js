// Show one question and its answers.

import { cutOffNote, shownAnswer } from "./chat-answer.js";
import { thumbnail } from "./chat-images.js";
import { button, copyButton, element, setText } from "./dom.js";
import { counted, latency } from "./format.js";
import { MarkdownView, codeBlock, questionNode } from "./markdown.js";

const ENDINGS = { stopped: "Stopped", broken: "Unfinished" };
const SMALL = { class: "plain small" };

export class ExchangeView {
  #note = element("span", { class: "note quiet" });
  #thought = element("p", { dir: "auto" });
  #thoughtTitle = element("summary");
  #reasoning = element("details", { class: "reasoning" }, this.#thoughtTitle, this.#thought);
  #body = element("div");
  #limit = element("p", { class: "limit" });
  #problem = element("p", { class: "problem", role: "alert" });
  #figures = element("span", { class: "figures quiet" });
  #version = element("span", { class: "quiet" });
  #copy = copyButton(() => shownAnswer(this.exchange).text);
  #plain = button("Plain text", () => this.#togglePlain(), { ...SMALL, "aria-pressed": "false" });
  #markdown = new WeakMap();
  #versions;
  #leaveOut;
  #include;
  #foot;

  /** `actions` has the callbacks `edit`, `retry`, `leaveOut`, `include` and `changed`. */
  constructor(exchange, actions) {
    this.exchange = exchange;
    const showOther = (step) => () => {
      const { length } = exchange.answers;
      exchange.shown = (exchange.shown + step + length) % length;
      actions.changed();
    };
    this.#versions = element(
      "span",
      {},
      button("‹", showOther(-1), { ...SMALL, "aria-label": "Earlier answer" }),
      this.#version,
      button("›", showOther(1), { ...SMALL, "aria-label": "Later answer" }),
    );
    this.#leaveOut = button("Leave out the oldest turns", actions.leaveOut, {
      class: "small retry",
    });
    const retry = button("Retry", actions.retry, { class: "plain small retry" });
    const controls = [this.#versions, this.#copy, this.#plain, retry, this.#leaveOut];
    this.#foot = element("div", { class: "actions" }, this.#figures, controls);
    this.#include = button("Include again", actions.include, SMALL);
    const questionControls = [
      this.#include,
      button("Edit", actions.edit, SMALL),
      copyButton(() => exchange.question),
    ];
    this.node = element(
      "li",
      {},
      exchange.images.length > 0 &&
        element("div", { class: "images" }, exchange.images.map(thumbnail)),
      questionNode(exchange.question),
      element("div", { class: "actions asked" }, this.#note, questionControls),
      [this.#reasoning, this.#body, this.#limit, this.#problem, this.#foot],
    );
  }

  update({ isLeftOut, isLast } = this.place) {
    this.place = { isLeftOut, isLast };
    const { answers, shown, problem } = this.exchange;
    const answer = shownAnswer(this.exchange) ?? { text: "", reasoning: "", ending: "none" };
    const { text, reasoning, ending } = answer;
    this.node.classList.toggle("left-out", isLeftOut);
    setText(this.#note, isLeftOut ? "Left out of later turns" : noteOn(answer, problem, isLast));
    this.#reasoning.hidden = !reasoning;
    setText(this.#thoughtTitle, ending || text ? "Reasoning" : "Reasoning…");
    setText(this.#thought, reasoning.trim());
    this.#showText(answer);
    setText(this.#limit, cutOffNote(answer));
    setText(this.#problem, problem?.message ?? "");
    setText(this.#figures, figures(answer));
    setText(this.#version, `${shown + 1} of ${answers.length}`);
    this.#figures.hidden = !this.#figures.textContent;
    this.#versions.hidden = answers.length < 2;
    this.#copy.hidden = !text;
    this.#plain.hidden = !text || answer.isJson;
    this.#leaveOut.hidden = !problem?.outgrown;
    this.#include.hidden = !isLeftOut;
    this.#foot.hidden = !ending;
  }

  #togglePlain() {
    this.#plain.ariaPressed = String(this.#plain.ariaPressed !== "true");
    this.update();
  }

  #showText(answer) {
    const { text, ending, isJson } = answer;
    let node = this.#body.firstChild;
    if (text && (isJson || this.#plain.ariaPressed === "true")) {
      const kind = isJson ? "json" : "text";
      if (node?.dataset.kind !== kind) {
        const block = codeBlock([], kind, { wrapped: true });
        node = element("div", { class: "answer", "data-kind": kind }, block);
      }
      setText(node.querySelector("code"), text);
    } else {
      if (!this.#markdown.has(answer)) this.#markdown.set(answer, new MarkdownView());
      this.#markdown.get(answer).update(text, Boolean(ending));
      node = this.#markdown.get(answer).node;
    }
    node.ariaBusy = String(!ending);
    if (node !== this.#body.firstChild) this.#body.replaceChildren(node);
  }
}

function noteOn({ text, ending }, problem, isLast) {
  if (text || !ending) return "";
  if (problem?.isRefusal) return "Refused, so later turns leave it out";
  return `Not answered, so it ${isLast ? "will go" : "went"} with the next message`;
}

/**
 * Returns the line of figures below an answer. The server's metrics come last in the stream, so a
 * stopped answer has only what the browser measured.
 */
function figures({ ending, metrics, firstTokenSeconds, model }) {
  const ttft = metrics?.ttft ?? firstTokenSeconds;
  const parts = [
    ENDINGS[ending],
    ttft != null && `${latency(ttft)} to first token`,
    metrics && `${metrics.tps.toFixed(1)} tokens/s`,
    metrics && counted(metrics.tokens, "token"),
    model,
  ];
  return parts.filter(Boolean).join(" · ");
}
