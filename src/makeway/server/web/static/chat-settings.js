// The chat's settings, as fields of a request.

import { byId, isSmallScreen } from "./dom.js";
import { rememberControls } from "./saved.js";

const panel = byId("settings");
const toggle = byId("show-settings");
const controls = panel.elements;

export function startSettings() {
  rememberControls("settings", panel);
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

export function foldSettingsOnPhone() {
  if (isSmallScreen()) show(false);
}

/** Throws if a setting is invalid, and shows that setting. */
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
