// The conversation: send, stream, stop and retry.

import { events, request } from "./api.js";
import { ExchangeView } from "./chat-exchange.js";
import { readSettings, startSettings } from "./chat-settings.js";
import { byId } from "./dom.js";
import { chosenModel } from "./models.js";
import { load, save } from "./saved.js";

const FOLLOW_PIXELS = 48;

const message = byId("message");
const transcript = byId("transcript");
let views = [];
/** Ends the answer that is being written, if there is one. */
let writing = null;

export function startChat() {
  startSettings();
  for (const exchange of load("chat", [])) add({ ending: "stopped", ...exchange });
  transcript.scrollTop = transcript.scrollHeight;
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    send();
  });
  message.addEventListener("keydown", (event) => {
    // A phone's keyboard has no other way to start a new line.
    const sends =
      event.key === "Enter" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches;
    if (!sends || event.isComposing) return;
    event.preventDefault();
    send();
  });
  message.addEventListener("input", fitMessage);
  byId("stop").addEventListener("click", () => writing?.abort());
  byId("chat-view").addEventListener("keydown", (event) => {
    if (event.key === "Escape") writing?.abort();
  });
  byId("new-chat").addEventListener("click", clear);
  addEventListener("pagehide", remember);
}

function send() {
  const settings = message.value.trim() && !writing && checkedSettings();
  if (!settings) return;
  const question = message.value;
  message.value = "";
  fitMessage();
  ask(question, settings);
}

function retry() {
  const settings = !writing && checkedSettings();
  if (!settings) return;
  const { node, exchange } = views.pop();
  node.remove();
  ask(exchange.question, settings);
  byId("stop").focus();
}

function clear() {
  writing?.abort();
  views = [];
  byId("exchanges").replaceChildren();
  byId("welcome").hidden = false;
  remember();
  message.focus();
}

function checkedSettings() {
  byId("chat-problem").textContent = "";
  try {
    return readSettings();
  } catch (error) {
    byId("chat-problem").textContent = error.message;
    return null;
  }
}

async function ask(question, { system, fields }) {
  // Templates want the roles to alternate, so a question that got no answer is left out.
  const earlier = views.map((view) => view.exchange).filter((exchange) => exchange.answer);
  const messages = [
    ...(system ? [{ role: "system", content: system }] : []),
    ...earlier.flatMap((exchange) => [
      { role: "user", content: exchange.question },
      { role: "assistant", content: exchange.answer },
    ]),
    { role: "user", content: question },
  ];
  const exchange = { question, answer: "", reasoning: "", isJson: "response_format" in fields };
  if (!byId("model").hidden) exchange.model = chosenModel();
  const view = add(exchange);
  const { signal } = setWriting(new AbortController());
  transcript.scrollTop = transcript.scrollHeight;
  try {
    await stream(view, { ...fields, model: chosenModel(), messages }, signal);
  } catch (error) {
    Object.assign(
      exchange,
      signal.aborted ? { ending: "stopped" } : { ending: "error", problem: error.message },
    );
  }
  setWriting(null);
  draw(view);
  remember();
  byId("chat-status").textContent = exchange.answer;
}

async function stream(view, body, signal) {
  const { exchange } = view;
  const started = performance.now();
  const streaming = { stream: true, stream_options: { include_usage: true } };
  const response = await request("POST", "v1/chat/completions", { ...body, ...streaming }, signal);
  let frame = null;
  let ending = "stop";
  for await (const { choices, metrics } of events(response)) {
    exchange.firstTokenSeconds ??= (performance.now() - started) / 1000;
    exchange.answer += choices[0]?.delta.content ?? "";
    exchange.reasoning += choices[0]?.delta.reasoning_content ?? "";
    exchange.metrics ??= metrics;
    ending = choices[0]?.finish_reason ?? ending;
    frame ??= requestAnimationFrame(() => {
      frame = null;
      draw(view);
    });
  }
  exchange.ending = ending;
}

function add(exchange) {
  const view = new ExchangeView(exchange, retry);
  views.push(view);
  byId("exchanges").append(view.node);
  byId("welcome").hidden = true;
  return view;
}

/** Follows the answer, unless the reader has scrolled away from its end. */
function draw(view) {
  const below = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight;
  view.update();
  if (below < FOLLOW_PIXELS) transcript.scrollTop = transcript.scrollHeight;
}

function setWriting(controller) {
  const [shown, hidden] = (controller ? ["stop", "send"] : ["send", "stop"]).map(byId);
  shown.hidden = false;
  if (document.activeElement === hidden) shown.focus();
  hidden.hidden = true;
  writing = controller;
  return controller;
}

function fitMessage() {
  message.style.height = "auto";
  message.style.height = `${message.scrollHeight}px`;
}

function remember() {
  save(
    "chat",
    views.map((view) => view.exchange),
  );
}
