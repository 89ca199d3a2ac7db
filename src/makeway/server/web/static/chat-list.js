// The list of conversations: open, rename, copy and delete.

import { shownAnswer } from "./chat-answer.js";
import { conversations, latestFirst, store } from "./conversations.js";
import { button, byId, copyButton, element } from "./dom.js";

const LONGEST_TITLE = 80;
const SMALL = { class: "plain small" };

const toggle = byId("show-chats");
let chat;
let listed = "";

/** `callbacks` has `current()`, `open(conversation)` and `remove(conversation)`. */
export function startList(callbacks) {
  chat = callbacks;
  toggle.addEventListener("click", () => {
    unfold(true);
    byId("close-chats").focus();
  });
  const close = () => {
    unfold(false);
    toggle.focus();
  };
  byId("close-chats").addEventListener("click", close);
  byId("chats").addEventListener("keydown", (event) => {
    const isOverlay = byId("close-chats").checkVisibility();
    if (event.key !== "Escape" || !isOverlay) return;
    event.stopPropagation();
    close();
  });
}

export function showList() {
  const all = latestFirst();
  const summary = JSON.stringify([chat.current().id, all.map((each) => [each.id, titleOf(each)])]);
  if (summary === listed) return;
  listed = summary;
  const hadFocus = byId("chat-list").contains(document.activeElement);
  byId("chat-list").replaceChildren(...all.map(item));
  if (hadFocus) (byId("chat-list").querySelector("[aria-current]") ?? byId("message")).focus();
  byId("no-chats").hidden = all.length > 0;
}

export function titleOf({ title, exchanges, draft }) {
  const { question, images } = exchanges[0] ?? draft;
  const words =
    question
      .slice(0, 4 * LONGEST_TITLE)
      .trim()
      .replace(/\s+/g, " ") || (images.length ? "An image" : "Settings");
  return (
    title ?? `${exchanges.length ? "" : "Draft: "}${[...words].slice(0, LONGEST_TITLE).join("")}`
  );
}

/** Opens or closes the list. The list can be closed only on a narrow screen. */
function unfold(open) {
  byId("chats").classList.toggle("unfolded", open);
  toggle.ariaExpanded = String(open);
}

function item(conversation) {
  const { id } = conversation;
  const title = titleOf(conversation);
  // Look the conversation up each time, since a change in another tab replaces the object.
  const latest = () => conversations.get(id);
  const open = () => {
    unfold(false);
    chat.open(latest());
    if (!byId("chats").checkVisibility()) toggle.focus();
  };
  const rename = () => {
    const name = prompt("Name of the conversation", title)?.trim();
    if (!name) return;
    store(Object.assign(latest(), { title: name }));
    showList();
  };
  const remove = () => confirm(`Delete the conversation “${title}”?`) && chat.remove(latest());
  const attributes = { class: "plain title", dir: "auto", title };
  return element(
    "li",
    {},
    button(title, open, { ...attributes, "aria-current": id === chat.current().id && "true" }),
    element(
      "div",
      { class: "actions" },
      button("Rename", rename, SMALL),
      copyButton(() => asText(latest())),
      button("Delete", remove, SMALL),
    ),
  );
}

function asText({ exchanges, draft }) {
  const turns = exchanges.flatMap((exchange) => [
    ["You", exchange.question],
    ["Model", shownAnswer(exchange)?.text],
  ]);
  return [...turns, ["Draft", draft.question]]
    .filter(([, text]) => text)
    .map(([who, text]) => `${who}:\n${text}`)
    .join("\n\n");
}
