// Ask for an answer to a conversation's last question, and say what became of it.
//
// An "exchange" is one question with its answers. It has the `question`, its `images`, all the
// `answers` that it got, and the index of the answer that is `shown`.

import { call, events, request } from "./api.js";
import { imageOf } from "./conversations.js";
import { number } from "./format.js";

const LEFT = "The page was reloaded or closed before the answer was finished. Retry asks again.";
const UNFINISHED = "Another tab is still writing this answer, or its page was closed first.";

let isLeaving = false;
// Firefox ends a page's requests before it hides the page, and that is no fault of the server.
addEventListener("beforeunload", () => {
  isLeaving = true;
  setTimeout(() => (isLeaving = false), 3000);
});

export const shownAnswer = (exchange) => exchange.answers[exchange.shown];

/** Marks a stored conversation's last answer as broken if it has no ending. */
export function settleUnfinished(conversation, { wasLeft }) {
  const exchange = conversation.exchanges.at(-1);
  const answer = exchange?.answers.at(-1);
  if (answer && !answer.ending)
    settle(exchange, "broken", { message: wasLeft ? LEFT : UNFINISHED });
  return conversation;
}

/** Streams an answer to the last question, and calls `onChange` whenever there is more to show. */
export async function answerLast(conversation, { system, fields }, model, { signal, onChange }) {
  const exchange = conversation.exchanges.at(-1);
  const answer = { text: "", reasoning: "", isJson: "response_format" in fields };
  Object.assign(answer, { model: model.shownName, context: model.context });
  answer.maxTokens = fields.max_tokens;
  Object.assign(exchange, { before: exchange.shown, problem: null });
  exchange.shown = exchange.answers.push(answer) - 1;
  onChange();
  const turns = turnsOf(conversation);
  const messages = system ? [{ role: "system", content: system }] : [];
  try {
    for (const turn of turns) messages.push(...(await messagesOf(turn)));
    settle(
      exchange,
      await stream(answer, { ...fields, model: model.name, messages }, signal, onChange),
    );
  } catch (error) {
    const sent = {
      system,
      fields,
      exchange,
      hasEarlier: turns.length > 1 || turns[0].asked.length > 1,
    };
    if (signal.aborted) settle(exchange, "stopped");
    else settle(exchange, "broken", await problemOf(error, sent, model));
  }
}

/**
 * Returns the turns to send. Chat templates want the roles to alternate, so a question without an
 * answer is joined to the next question.
 */
function turnsOf({ exchanges, first }) {
  const turns = [];
  let asked = [];
  for (const exchange of exchanges.slice(first, -1)) {
    const text = shownAnswer(exchange)?.text;
    if (text || !exchange.problem?.isRefusal) asked.push(exchange);
    if (!text) continue;
    turns.push({ asked, text });
    asked = [];
  }
  return [...turns, { asked: [...asked, exchanges.at(-1)] }];
}

async function messagesOf({ asked, text }) {
  const question = asked.map((exchange) => exchange.question).join("\n\n");
  const urls = await Promise.all(asked.flatMap((exchange) => exchange.images).map(dataUrl));
  const parts = urls.map((url) => ({ type: "image_url", image_url: { url } }));
  const content = parts.length ? [...parts, { type: "text", text: question }] : question;
  return [{ role: "user", content }, ...(text ? [{ role: "assistant", content: text }] : [])];
}

async function dataUrl(id) {
  const image = await imageOf(id);
  if (!image) throw new Error("The browser no longer has an image of this conversation.");
  const reader = new FileReader();
  reader.readAsDataURL(image);
  await new Promise((resolve) => (reader.onloadend = resolve));
  return reader.result;
}

async function stream(answer, body, signal, onChange) {
  const started = performance.now();
  const streaming = { stream: true, stream_options: { include_usage: true } };
  const response = await request("POST", "v1/chat/completions", { ...body, ...streaming }, signal);
  let ending = "stop";
  for await (const { choices, metrics } of events(response)) {
    answer.firstTokenSeconds ??= (performance.now() - started) / 1000;
    answer.text += choices[0]?.delta.content ?? "";
    answer.reasoning += choices[0]?.delta.reasoning_content ?? "";
    answer.metrics ??= metrics;
    answer.stopReason ??= choices[0]?.stop_reason;
    ending = choices[0]?.finish_reason ?? ending;
    onChange();
  }
  return ending;
}

/**
 * Records how the newest answer ended. After a retry that gave nothing or broke off, the earlier
 * answer is shown again.
 */
function settle(exchange, ending, problem = null) {
  const answer = Object.assign(exchange.answers.at(-1), { ending });
  const isEmpty = !answer.text && !answer.reasoning && ["stopped", "broken"].includes(ending);
  if (isEmpty) exchange.answers.pop();
  const hadAnswer = exchange.before != null && exchange.answers[exchange.before];
  if (hadAnswer && (isEmpty || problem)) exchange.shown = exchange.before;
  else if (isEmpty) exchange.shown = null;
  const kept = hadAnswer ? " The earlier answer is kept." : "";
  exchange.problem = problem && { ...problem, message: problem.message + kept };
}

async function problemOf(error, sent, model) {
  if (isLeaving) return { message: LEFT };
  const isRefusal = error.status === 400 || error.status === 413;
  const outgrown =
    error.code === "context_length_exceeded"
      ? `the model's context of ${number(model.context ?? 0)} tokens`
      : error.status === 413 && "the size that one request may have";
  if (!outgrown) return { message: error.message, isRefusal };
  const culprit = await tooLongAlone(sent, model);
  if (culprit) return { message: `${culprit} is too long for ${outgrown}. Shorten it.`, isRefusal };
  const advice = "Leave out its oldest turns, or start a new chat.";
  return { message: `This conversation has outgrown ${outgrown}. ${advice}`, isRefusal, outgrown };
}

/** Names what would be too long even without the earlier turns, if anything would. */
async function tooLongAlone({ system, fields, exchange, hasEarlier }, model) {
  const isTooLong = (messages) =>
    call("POST", "tokenize", { ...fields, model: model.name, messages }).then(
      ({ count, max_model_len: context }) => count >= context,
      ({ status, code }) => status === 413 || code === "context_length_exceeded",
    );
  const opening = system ? [{ role: "system", content: system }] : [];
  const hasInstructions = system || fields.response_format;
  const instructions = system ? "system prompt" : "schema";
  if (hasInstructions && (await isTooLong([...opening, { role: "user", content: "Hi" }])))
    return `The ${instructions} in Settings`;
  const question = await messagesOf({ asked: [exchange] }).catch(() => []);
  if (hasEarlier && !(await isTooLong([...opening, ...question]))) return null;
  return hasInstructions ? `With the ${instructions}, this message` : "This message";
}

/** Returns a note that says which limit ended an answer, and what to do about it. */
export function cutOffNote({ ending, stopReason, metrics, maxTokens, context }) {
  if (ending !== "length") return "";
  if (stopReason === "timeout") return "Cut off at the server's time limit. Ask for less.";
  if (stopReason === "whitespace") return "Cut off, because the model wrote only blanks. Retry.";
  if (maxTokens && (metrics?.tokens ?? maxTokens) >= maxTokens)
    return `Cut off at Max tokens, which is ${number(maxTokens)}. Raise it in Settings, and retry.`;
  if (metrics && metrics.prompt_tokens + metrics.tokens < context - 1)
    return `Cut off at this model's limit of ${number(metrics.tokens)} tokens for an answer. Set Max tokens in Settings, and retry.`;
  return `Cut off, because the model's context of ${number(context ?? 0)} tokens is full. Start a new chat, or the server with a larger --ctx.`;
}
