// Show the chat's settings, and turn them into the fields of a request.
//
// The system prompt and the schema belong to a conversation. The other settings belong to the tab.

import { byId, isSmallScreen } from "./dom.js";
import { fillControls, load, save } from "./saved.js";

const panel = byId("settings");
const toggle = byId("show-settings");
const controls = panel.elements;

const OF_CONVERSATION = ["system", "schema"];
const OF_TAB = ["temperature", "top_p", "max_tokens", "seed", "reasoning_effort"];

const valuesOf = (names) => Object.fromEntries(names.map((name) => [name, controls[name].value]));

/** `onInstructions` gets the system prompt and the schema whenever the user changes either. */
export function startSettings(onInstructions) {
  const { system, schema, ...ofTab } = load("settings", {});
  fillControls(panel, ofTab);
  panel.addEventListener("input", ({ target }) => {
    if (OF_CONVERSATION.includes(target.name)) onInstructions(valuesOf(OF_CONVERSATION));
    else save("settings", valuesOf(OF_TAB));
  });
  toggle.addEventListener("click", () => {
    show(panel.hidden);
    if (!panel.hidden && !isSmallScreen()) controls.system.focus();
  });
  panel.addEventListener("input", markChanged);
  panel.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    show(false);
    toggle.focus();
  });
  byId("live").addEventListener("toggle", ({ target }) => target.open && foldSettingsOnPhone());
  markChanged();
}

export function showInstructions(conversation) {
  for (const name of OF_CONVERSATION) {
    const text = conversation[name] ?? "";
    if (controls[name].value !== text) controls[name].value = text;
  }
  markChanged();
}

/** Removes and returns a system prompt and schema that version 0.1.0 saved with the tab. */
export function takeTabsInstructions() {
  const { system = "", schema = "", ...ofTab } = load("settings", {});
  if (!system && !schema) return null;
  save("settings", ofTab);
  return { system, schema };
}

export function foldSettingsOnPhone() {
  if (isSmallScreen()) show(false);
}

/** Returns the system prompt and the request's fields. Shows an invalid setting, and throws. */
export function readSettings() {
  const fields = {};
  for (const name of ["temperature", "top_p", "max_tokens", "seed"]) {
    const control = controls[name];
    if (!control.validity.valid) {
      throw fault(control, `${control.labels[0].textContent.trim()}: ${control.validationMessage}`);
    }
    if (control.value) fields[name] = control.valueAsNumber;
  }
  if (controls.reasoning_effort.value) fields.reasoning_effort = controls.reasoning_effort.value;
  if (controls.schema.value.trim()) {
    fields.response_format = {
      type: "json_schema",
      json_schema: { name: "answer", schema: readSchema() },
    };
  }
  return { system: controls.system.value.trim(), fields };
}

function readSchema() {
  let schema;
  try {
    schema = JSON.parse(controls.schema.value);
  } catch (error) {
    throw fault(controls.schema, `The schema is not valid JSON: ${error.message}`);
  }
  if (typeof schema !== "object" || schema === null || Array.isArray(schema)) {
    throw fault(controls.schema, "The schema must be a JSON object.");
  }
  return schema;
}

function fault(control, message) {
  show(true);
  control.focus();
  return new Error(message);
}

function show(open) {
  panel.hidden = !open;
  if (open && isSmallScreen()) byId("live").open = false;
  toggle.ariaExpanded = String(open);
}

function markChanged() {
  toggle.classList.toggle(
    "changed",
    [...controls].some((control) => control.value.trim()),
  );
}
