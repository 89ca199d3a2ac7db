// The list of conversations: open, rename, copy and delete.

import { shownAnswer } from "./chat-answer.js";
import { conversations, store } from "./conversations.js";
import { button, byId, copyButton, element } from "./dom.js";

const LONGEST_TITLE = 80;
const SMALL = { class: "plain small" };

const toggle = byId("show-chats");
let chat;
let listed = "";

/** `ownChat` gives the `current()` one, and can `open` and `remove` one. */
export function startList(ownChat) {
  chat = ownChat;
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
  const all = [...conversations.values()].sort(
    (a, b) => (b.used ?? b.changed) - (a.used ?? a.changed),
  );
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

/** Only on a narrow screen is it ever folded. */
function unfold(open) {
  byId("chats").classList.toggle("unfolded", open);
  toggle.ariaExpanded = String(open);
}

function item(listedOne) {
  const { id } = listedOne;
  const title = titleOf(listedOne);
  // By its id, since another tab's change makes it a new object.
  const own = () => conversations.get(id);
  const open = () => {
    unfold(false);
    chat.open(own());
    if (!byId("chats").checkVisibility()) toggle.focus();
  };
  const rename = () => {
    const name = prompt("Name of the conversation", title)?.trim();
    if (!name) return;
    store(Object.assign(own(), { title: name }));
    showList();
  };
  const remove = () => confirm(`Delete the conversation “${title}”?`) && chat.remove(own());
  const attributes = { class: "plain title", dir: "auto", title };
  return element(
    "li",
    {},
    button(title, open, { ...attributes, "aria-current": id === chat.current().id && "true" }),
    element(
      "div",
      { class: "actions" },
      button("Rename", rename, SMALL),
      copyButton(() => asText(own())),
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
