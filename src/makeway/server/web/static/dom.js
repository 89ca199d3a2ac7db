// Build the page from nodes. A string that is given as a child is always text.

export const byId = (id) => document.getElementById(id);

/**
 * Builds a node, as in `element("p", { class: "quiet", onclick }, "text", node)`. Attributes and
 * children that are null or false are left out.
 */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice("on".length), value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(2)) {
    if (child != null && child !== false) node.append(child);
  }
  return node;
}

export const button = (label, onclick, attributes = {}) =>
  element("button", { type: "button", onclick, ...attributes }, label);

/**
 * Sets a node's text if it differs. Writing the same text again would drop a selection, and make a
 * screen reader repeat the text.
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Runs `action` unless the controls are busy, and marks them as busy meanwhile. They aren't
 * disabled, because a disabled control loses the focus.
 */
export async function whileBusy(controls, action) {
  if (controls.some((control) => control.hasAttribute("aria-disabled"))) return;
  controls.forEach((control) => control.setAttribute("aria-disabled", "true"));
  try {
    await action();
  } finally {
    controls.forEach((control) => control.removeAttribute("aria-disabled"));
  }
}

export function copyButton(getText) {
  const control = button("Copy", copy, { class: "plain small" });
  async function copy() {
    try {
      await navigator.clipboard.writeText(getText());
      control.textContent = "Copied";
    } catch {
      control.textContent = copyBySelection(getText()) ? "Copied" : "Can't copy";
      control.focus();
    }
    setTimeout(() => (control.textContent = "Copy"), 1500);
  }
  return control;
}

/** Copies without the clipboard API, which browsers deny to plain HTTP from another machine. */
function copyBySelection(text) {
  const holder = element("textarea", { class: "unseen" }, text);
  document.body.append(holder);
  holder.select();
  const copied = document.execCommand("copy");
  holder.remove();
  return copied;
}

/** Returns a drop-down list for choosing one of a table's columns, or none. */
export function columnPicker(columns, chosen) {
  const picker = element("select", {}, new Option("None", ""));
  if (chosen) picker.add(new Option(chosen, chosen, false, true));
  if (columns.length) offerColumns(picker, columns);
  return picker;
}

/** For each picker, the chosen column that went missing, in case that column comes back. */
const missed = new WeakMap();

/** Replaces a picker's columns. Keeps its first option, and its choice if that column remains. */
export function offerColumns(picker, columns, labelOf = (name) => name) {
  const wanted = picker.value || missed.get(picker);
  const isThere = columns.includes(wanted);
  picker.replaceChildren(
    picker.options[0],
    ...columns.map((name) => new Option(labelOf(name), name)),
  );
  picker.value = isThere ? wanted : "";
  missed.set(picker, isThere ? null : wanted);
}

/** Returns whether there is room for at most one panel beside the conversation. */
export const isSmallScreen = () => matchMedia("(max-width: 40rem), (max-height: 30rem)").matches;

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
