// What a tab remembers across reloads. Nothing outlives the tab.

export function load(name, fallback) {
  try {
    return JSON.parse(sessionStorage.getItem(`makeway.${name}`)) ?? fallback;
  } catch {
    return fallback;
  }
}

export function save(name, value) {
  try {
    sessionStorage.setItem(`makeway.${name}`, JSON.stringify(value));
  } catch {
    // Storage is full or forbidden. The page works without it, until a reload.
  }
}

/** Keeps the values of the named controls within `container`. */
export function rememberControls(name, container) {
  const controls = [...container.querySelectorAll("[name]")];
  const values = load(name, {});
  for (const control of controls) control.value = values[control.name] ?? "";
  container.addEventListener("input", () => {
    save(name, Object.fromEntries(controls.map((control) => [control.name, control.value])));
  });
}
