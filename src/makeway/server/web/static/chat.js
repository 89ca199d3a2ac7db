// The conversation that is open: send, stop, retry and edit.

import { answerLast, mend, shownAnswer } from "./chat-answer.js";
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
/** For each conversation whose answer is being written, what ends that. */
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
    const isInFront = !byId("chat-view").hidden && !document.querySelector("dialog[open]");
    if (key === "Escape" && isInFront) stop();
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
  await openConversations({ isWriting, mend, onChange, onFault }).catch(onFault);
  migrateInstructions();
  // One may have begun to type meanwhile.
  open(conversations.has(current.id) ? current : (conversations.get(load("open")) ?? current));
}

/** The tab's settings were last used for its open conversation, or else for the latest one. */
function migrateInstructions() {
  const instructions = takeTabsInstructions();
  if (!instructions) return;
  const byUse = (a, b) => (b.used ?? b.changed) - (a.used ?? a.changed);
  const [latest] = [...conversations.values()].sort(byUse);
  const owner = conversations.get(load("open")) ?? latest ?? current;
  store(Object.assign(owner, { used: owner.used ?? owner.changed }, instructions));
}

/** A fault of the browser's storage stays, since typing doesn't end it. */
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

/** Answers that were left plain for want of a server get another try. */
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
  views.forEach((view, at) =>
    view.update({ isLeftOut: at < first, isLast: at === views.length - 1 }),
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
  current = Object.assign(stored, { exchanges: current.exchanges }); // Their views stay.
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

/** Half of those that are still sent, so that the next few turns have room too, until it fits. */
async function leaveOut() {
  const [conversation, { first }, exchange] = [current, current, current.exchanges.at(-1)];
  while (conversation === current && exchange.problem?.outgrown) {
    const settings = checkedSettings();
    if (!settings) return;
    current.first += Math.ceil((current.exchanges.length - 1 - current.first) / 2);
    await ask(settings);
  }
  // A refusal for another reason shows that the turns were not at fault.
  if (conversation === current && exchange.problem?.isRefusal) includeFrom(first);
}

function includeFrom(first) {
  current.first = first;
  changed();
}

/** A question that has an answer is edited in a copy, so that the answer stays. */
function edit(exchange) {
  const { exchanges, draft, first } = current;
  const [at, { question, images }] = [exchanges.indexOf(exchange), exchange];
  if (at === exchanges.length - 1 && !exchange.answers.length) {
    exchanges.pop();
    const both = [question, draft.question].filter(Boolean).join("\n\n");
    current.draft = { question: both, images: [...images, ...draft.images] };
    showDraft();
    changed();
  } else {
    const content = { exchanges: exchanges.slice(0, at), draft: { question, images } };
    const title = at ? `${titleOf(current)} (edited)` : undefined;
    const copy = newConversation({
      ...structuredClone(content),
      first: Math.min(first, at),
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

/** It goes on while another conversation is open. */
async function ask(settings) {
  const [conversation, controller] = [current, new AbortController()];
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

/** Unless the reader has scrolled away from the end. */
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
