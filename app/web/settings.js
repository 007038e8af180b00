// The settings dialog. Its form holds the values, and localStorage keeps them between visits.

import { byId, showNotice } from "./dom.js";

const STORAGE_KEY = "cria.settings.1";
const dialog = byId("settings");
const form = dialog.querySelector("form");
const numberFields = [...form.querySelectorAll("[type=number]")];
const ownPlaceholders = numberFields.map(({ placeholder }) => placeholder);

const formValues = () => Object.fromEntries(new FormData(form));

export function readSettings() {
  const { system, reasoning, key, model } = formValues();
  const numbers = numberFields.filter(({ value }) => value).map(({ name, valueAsNumber }) => [name, valueAsNumber]);
  return { system, reasoning, model, key: key.trim(), numbers: Object.fromEntries(numbers) };
}

/** A default that is negative or missing gives way to the field's own placeholder. */
export function showDefaults(defaults) {
  for (const [index, field] of numberFields.entries()) {
    const value = defaults[field.name];
    field.placeholder = value >= 0 ? Math.round(value * 1000) / 1000 : ownPlaceholders[index];
  }
}

export function rememberModel(name) {
  form.elements.model.value = name;
  form.oninput();
}

export function askForKey() {
  if (!dialog.open) dialog.showModal();
  form.elements.key.focus();
}

function applyTheme() {
  document.documentElement.style.colorScheme = form.elements.theme.value;
}

function withStorage(action) {
  try {
    action(localStorage);
  } catch (error) {
    showNotice(`Settings cannot be kept: ${error.message}`);
  }
}

/** `onNewKey` is called when the user leaves the dialog with another API key. */
export function initSettings(onNewKey) {
  withStorage((storage) => {
    const saved = JSON.parse(storage.getItem(STORAGE_KEY)) ?? {};
    for (const field of form.elements) if (field.name in saved) field.value = saved[field.name];
  });
  applyTheme();
  form.oninput = () => {
    applyTheme();
    withStorage((storage) => storage.setItem(STORAGE_KEY, JSON.stringify(formValues())));
  };
  let lastKey = readSettings().key;
  dialog.onclose = () => {
    if (readSettings().key !== lastKey) onNewKey();
    lastKey = readSettings().key;
  };
  byId("open-settings").onclick = () => dialog.showModal();
}
