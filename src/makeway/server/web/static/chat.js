// Show the open conversation, and send, stop, retry and edit its messages.

import { answerLast, settleUnfinished, shownAnswer } from "./chat-answer.js";
import { showDraft, showWriting, startComposer } from "./chat-composer.js";
import { ExchangeView } from "./chat-exchange.js";
import { showList, startList, titleOf } from "./chat-list.js";
import {
  foldSettingsOnPhone,
  readSettings,
  showInstructions,
  startSettings,
  takeTabsInstructions,
} from "./chat-settings.js";
import {
  conversations,
  latestFirst,
  newConversation,
  openConversations,
  remove,
  store,
} from "./conversations.js";
import { byId } from "./dom.js";
import { chosenModel, hasSeveralModels } from "./models.js";
import { load, save } from "./saved.js";

const FOLLOW_PIXELS = 48;
/** Each drawing takes time from the cores that the model runs on. */
const DRAW_MILLISECONDS = 80;
const STORE_MILLISECONDS = 1000;
const STORAGE_FAULT = "The browser can't keep this conversation.";

const transcript = byId("transcript");
/** The `AbortController` of each conversation whose answer is being written. */
const writing = new Map();
let current = newConversation();
let views = [];
let follows = true;

export async function startChat() {
  startSettings((instructions) => {
    Object.assign(current, instructions);
    onDraft();
  });
  startList({ current: () => current, open, remove: removeConversation });
  startComposer({ draft: () => current.draft, onDraft, send, stop });
  addEventListener("keydown", ({ key }) => {
    const isChatShown = !byId("chat-view").hidden && !document.querySelector("dialog[open]");
    if (key === "Escape" && isChatShown) stop();
  });
  for (const [id, name] of [
    ["composer", "input"],
    ["model", "change"],
  ])
    byId(id).addEventListener(name, clearProblem);
  byId("new-chat").addEventListener("click", () => {
    open(newConversation());
    byId("message").focus();
  });
  followAnswers();
  const isWriting = (conversation) => writing.has(conversation);
  await openConversations({ isWriting, settleUnfinished, onChange, onFault }).catch(onFault);
  migrateInstructions();
  // The user may have begun to type while the database was opening.
  open(conversations.has(current.id) ? current : (conversations.get(load("open")) ?? current));
}

/**
 * Moves instructions that version 0.1.0 saved with the tab into the conversation that last used
 * them. That is the tab's open conversation, or else the latest conversation.
 */
function migrateInstructions() {
  const instructions = takeTabsInstructions();
  if (!instructions) return;
  const [latest] = latestFirst();
  const owner = conversations.get(load("open")) ?? latest ?? current;
  store(Object.assign(owner, { used: owner.used ?? owner.changed }, instructions));
}

/** Clears the error message, unless it is about the browser's storage, which typing won't fix. */
function clearProblem() {
  if (!byId("chat-problem").textContent.startsWith(STORAGE_FAULT))
    byId("chat-problem").replaceChildren();
}

/** If `change` removes or hides the control that has the focus, the focus stays in the chat. */
function keepingFocus(change) {
  const focused = document.activeElement;
  const isOurs = byId("chat-view").contains(focused);
  change();
  const isLost =
    [document.body, focused].includes(document.activeElement) && !focused.checkVisibility();
  // On a phone, a focused field would bring up the keyboard.
  const successor = matchMedia("(pointer: fine)").matches ? byId("message") : transcript;
  if (isOurs && isLost) successor.focus({ preventScroll: true });
}

/** Redraws the chat, so that Markdown that couldn't be parsed without the server is tried again. */
export const redrawChat = () => views.forEach((view) => view.update());

function open(conversation) {
  current = conversation;
  views = [];
  follows = true;
  keepingFocus(() => byId("exchanges").replaceChildren());
  byId("chat-problem").textContent = byId("chat-note").textContent = "";
  showDraft();
  draw();
}

function draw() {
  keepingFocus(drawExchanges);
  showInstructions(current);
}

function drawExchanges() {
  const { exchanges, first } = current;
  views.splice(exchanges.length).forEach((view) => view.node.remove());
  for (const exchange of exchanges.slice(views.length)) {
    const actions = { edit: () => edit(exchange), retry, leaveOut, changed };
    actions.include = () => includeFrom(current.exchanges.indexOf(exchange));
    views.push(new ExchangeView(exchange, actions));
    byId("exchanges").append(views.at(-1).node);
  }
  views.forEach((view, index) =>
    view.update({ isLeftOut: index < first, isLast: index === views.length - 1 }),
  );
  byId("welcome").hidden = exchanges.length > 0;
  showWriting(writing.has(current));
  showList();
  save("open", current.id, { tabOnly: true });
}

function changed() {
  store(current);
  draw();
}

function onDraft() {
  const { exchanges, draft, system, schema } = current;
  if (exchanges.length || draft.question || draft.images.length || system || schema) store(current);
  else remove(current);
  showList();
}

/** Another tab has changed or deleted a conversation. */
function onChange() {
  const stored = conversations.get(current.id);
  if (stored === current || !current.changed) return draw();
  if (JSON.stringify(stored?.exchanges) !== JSON.stringify(current.exchanges))
    return open(stored ?? newConversation());
  // Keep the exchange objects, which the views refer to.
  current = Object.assign(stored, { exchanges: current.exchanges });
  showDraft();
  draw();
}

function onFault(error) {
  const cause = error?.name === "QuotaExceededError" ? "Its storage is full" : "It refuses storage";
  byId("chat-problem").textContent =
    `${STORAGE_FAULT} ${cause}. Copy what you need before you leave.`;
}

function removeConversation(conversation) {
  writing.get(conversation)?.abort();
  remove(conversation);
  if (conversation === current) open(newConversation());
  else showList();
}

function send() {
  const { draft } = current;
  const settings = (draft.question.trim() || draft.images.length) && checkedSettings();
  if (!settings) return;
  current.exchanges.push({ ...draft, answers: [], shown: null });
  current.draft = { question: "", images: [] };
  showDraft();
  ask(settings);
}

function stop() {
  writing.get(current)?.abort();
}

function retry() {
  const settings = checkedSettings();
  if (!settings) return;
  ask(settings);
  byId("stop").focus();
}

/**
 * Leaves out the older half of the turns that are still sent, and asks again until the conversation
 * fits. Halving leaves room for the next few turns too.
 */
async function leaveOut() {
  const conversation = current;
  const { first } = current;
  const exchange = current.exchanges.at(-1);
  while (conversation === current && exchange.problem?.outgrown) {
    const settings = checkedSettings();
    if (!settings) return;
    current.first += Math.ceil((current.exchanges.length - 1 - current.first) / 2);
    await ask(settings);
  }
  // A refusal for another reason shows that the turns were not index fault.
  if (conversation === current && exchange.problem?.isRefusal) includeFrom(first);
}

function includeFrom(first) {
  current.first = first;
  changed();
}

/** A question that has an answer is edited in a copy, so that the answer stays. */
function edit(exchange) {
  const { exchanges, draft, first } = current;
  const index = exchanges.indexOf(exchange);
  const { question, images } = exchange;
  if (index === exchanges.length - 1 && !exchange.answers.length) {
    exchanges.pop();
    const both = [question, draft.question].filter(Boolean).join("\n\n");
    current.draft = { question: both, images: [...images, ...draft.images] };
    showDraft();
    changed();
  } else {
    const content = { exchanges: exchanges.slice(0, index), draft: { question, images } };
    const title = index ? `${titleOf(current)} (edited)` : undefined;
    const copy = newConversation({
      ...structuredClone(content),
      first: Math.min(first, index),
      system: current.system,
      schema: current.schema,
      title,
    });
    store(copy);
    open(copy);
    byId("chat-note").textContent = "You are editing a copy. The original stays among your chats.";
  }
  byId("message").focus();
}

function checkedSettings() {
  if (writing.has(current)) return null;
  byId("chat-problem").textContent = byId("chat-note").textContent = "";
  try {
    return readSettings();
  } catch (error) {
    byId("chat-problem").textContent = error.message;
    return null;
  }
}

/** Asks for an answer, which keeps arriving even if the user opens another conversation. */
async function ask(settings) {
  const conversation = current;
  const controller = new AbortController();
  const model = { ...chosenModel(), shownName: hasSeveralModels() && chosenModel().name };
  const keep = () => conversations.has(conversation.id) && store(conversation);
  let drawing = null;
  const onMore = () => {
    drawing ??= setTimeout(() => {
      drawing = null;
      if (conversation === current) views.at(-1)?.update();
    }, DRAW_MILLISECONDS);
  };
  writing.set(conversation, controller);
  const { signal } = controller;
  const answering = answerLast(conversation, settings, model, { signal, onChange: onMore });
  const keeping = setInterval(keep, STORE_MILLISECONDS);
  conversation.used = Date.now();
  follows = true;
  foldSettingsOnPhone();
  changed();
  await answering;
  clearInterval(keeping);
  writing.delete(conversation);
  keep();
  draw();
  byId("chat-status").textContent = shownAnswer(conversation.exchanges.at(-1))?.text ?? "";
}

/** Keeps the end of the transcript in view, unless the reader has scrolled away from it. */
function followAnswers() {
  let top = 0;
  transcript.addEventListener("scroll", () => {
    const below = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight;
    if (below < FOLLOW_PIXELS || transcript.scrollTop < top) follows = below < FOLLOW_PIXELS;
    top = transcript.scrollTop;
  });
  const observer = new ResizeObserver(() => {
    if (follows) transcript.scrollTop = transcript.scrollHeight;
  });
  [transcript, byId("exchanges")].forEach((node) => observer.observe(node));
}
