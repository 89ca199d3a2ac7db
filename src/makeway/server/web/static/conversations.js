// Keep the conversations and their images in the browser's database.
//
// A conversation that another tab has changed meanwhile is stored as a copy, so neither is lost.

import { load, save } from "./saved.js";

const UNSAVED = "makeway.unsaved.";

/**
 * The conversations by id. Each has an `id`, a `draft`, its `exchanges`, the index of the `first`
 * exchange that is still sent, and the time when it last `changed`. It may have a `title`, a
 * `system` prompt, a `schema`, and the time when it was last `used`.
 */
export const conversations = new Map();
/** For each conversation, the `changed` that the database had when this tab last saw it. */
const known = new WeakMap();
const waiting = new Set();
const images = new Map();
const otherTabs = new BroadcastChannel("makeway.conversations");
let database;
let writes = Promise.resolve();
let page;

const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export const newConversation = (content) => ({
  draft: { question: "", images: [] },
  exchanges: [],
  first: 0,
  ...content,
  id: newId(),
});

export const latestFirst = () =>
  [...conversations.values()].sort((a, b) => (b.used ?? b.changed) - (a.used ?? a.changed));

/**
 * Loads the stored conversations. `callbacks` has `isWriting(conversation)`,
 * `settleUnfinished(conversation, how)`, `onChange()` and `onFault(error)`.
 */
export async function openConversations(callbacks) {
  page = callbacks;
  const opening = indexedDB.open("makeway", 1);
  opening.onupgradeneeded = () => {
    opening.result.createObjectStore("conversations", { keyPath: "id" });
    opening.result.createObjectStore("images");
  };
  database = await answered(opening);
  (await answered(table("conversations").getAll())).forEach(adopt);
  recoverUnsaved();
  otherTabs.onmessage = ({ data }) => refresh(data);
  // A database write may not finish while the page closes, but localStorage is written at once.
  addEventListener("pagehide", () => {
    for (const each of conversations.values()) {
      if (known.get(each) === each.changed && !page.isWriting(each)) continue;
      localStorage.setItem(UNSAVED + each.id, JSON.stringify({ ...each, changed: stamp(each) }));
    }
  });
}

export function store(conversation) {
  conversation.changed = stamp(conversation);
  conversations.set(conversation.id, conversation);
  if (waiting.has(conversation)) return;
  waiting.add(conversation);
  queueWrite(() => waiting.delete(conversation) && write(conversation));
}

export function remove(conversation) {
  conversations.delete(conversation.id);
  waiting.delete(conversation);
  queueWrite(async () => {
    await answered(table("conversations", "readwrite").delete(conversation.id));
    otherTabs.postMessage(conversation.id);
  });
  dropImages(imagesOf(conversation));
}

export function storeImage(blob) {
  const id = newId();
  images.set(id, blob);
  queueWrite(() => answered(table("images", "readwrite").put(blob, id)));
  return id;
}

export const imageOf = async (id) => images.get(id) ?? answered(table("images").get(id));

/** Deletes the images among `ids` that no conversation uses any more. */
export function dropImages(ids) {
  const used = new Set([...conversations.values()].flatMap(imagesOf));
  for (const id of ids.filter((each) => !used.has(each))) {
    images.delete(id);
    queueWrite(() => answered(table("images", "readwrite").delete(id)));
  }
}

const imagesOf = ({ draft, exchanges }) => [draft, ...exchanges].flatMap((each) => each.images);

const stamp = ({ changed = 0 }) => Math.max(Date.now(), changed + 1);

const table = (name, mode) => database.transaction(name, mode).objectStore(name);

/** Resolves to a request's result once its transaction ends, since a full disk shows only then. */
const answered = (request) =>
  new Promise((resolve, reject) => {
    const { transaction } = request;
    request.onerror = () => reject(request.error);
    if (!transaction) request.onsuccess = () => resolve(request.result);
    transaction?.addEventListener("complete", () => resolve(request.result));
    transaction?.addEventListener("abort", () => reject(transaction.error));
  });

/** Runs `action` after all earlier writes to the database. */
function queueWrite(action) {
  writes = writes.then(action).catch(page.onFault);
}

async function write(conversation) {
  const all = table("conversations", "readwrite");
  const reading = all.get(conversation.id);
  const { id } = conversation;
  let written;
  reading.onsuccess = () => {
    if (!conversations.has(id)) return;
    if (reading.result && reading.result.changed !== known.get(conversation)) {
      // Another tab changed the stored conversation, so this tab's version becomes a copy.
      conversation.id = newId();
      conversations.set(conversation.id, conversation);
      adopt(reading.result);
      page.onChange();
    }
    written = conversation.changed;
    all.put(conversation);
  };
  await answered(reading);
  known.set(conversation, written);
  if (!page.isWriting(conversation)) otherTabs.postMessage(conversation.id);
}

function adopt(conversation) {
  known.set(conversation, conversation.changed);
  conversations.set(conversation.id, page.settleUnfinished(conversation, { wasLeft: false }));
}

async function refresh(id) {
  const stored = await answered(table("conversations").get(id));
  const inMemory = conversations.get(id);
  if (inMemory && (known.get(inMemory) !== inMemory.changed || page.isWriting(inMemory))) return;
  if (stored) adopt(stored);
  else conversations.delete(id);
  page.onChange();
}

function recoverUnsaved() {
  for (const key of Object.keys(localStorage).filter((each) => each.startsWith(UNSAVED))) {
    const unsaved = JSON.parse(localStorage.getItem(key));
    const stored = conversations.get(unsaved.id);
    if (!stored || stored.changed < unsaved.changed) {
      known.set(unsaved, stored?.changed);
      store(page.settleUnfinished(unsaved, { wasLeft: true }));
    }
    writes.then(() => localStorage.removeItem(key));
  }
  // Import the single conversation that version 0.1.0 saved with each tab.
  const exchanges = load("chat", []).map(({ question, answer, ...rest }) => ({
    question,
    images: [],
    answers: [{ ending: "stopped", ...rest, text: answer }],
    shown: 0,
  }));
  if (exchanges.length) store(newConversation({ exchanges }));
  save("chat", null, { tabOnly: true });
}
