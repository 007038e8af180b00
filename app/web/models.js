// The header: which model answers. If the server has several, it is a picker.

import { fetchModels, fetchProperties } from "./api.js";
import { byId, element } from "./dom.js";
import { askForKey, readSettings, rememberModel, showDefaults } from "./settings.js";

const RETRY_MS = 1000;
const picker = byId("picker");

/** Undefined if the server has only one. */
export const pickedModel = () => (picker.hidden ? undefined : picker.value);

function showName(name) {
  byId("model").textContent = name;
  byId("model-details").textContent = "";
  byId("model").hidden = !name;
  picker.hidden = Boolean(name);
}

function showDetails({ model_ftype: quant, default_generation_settings: defaults }) {
  byId("model-details").textContent = `${quant} · context of ${defaults.n_ctx.toLocaleString("en")} tokens`;
  showDefaults(defaults.params);
}

/** Looking does not load a model, since that could unload one that somebody else is using. */
export async function describePicked() {
  const model = pickedModel();
  if (!model) return;
  const properties = await fetchProperties(readSettings().key, model).catch(() => null);
  if (model !== pickedModel()) return;
  if (properties) return showDetails(properties);
  byId("model-details").textContent = "Loads with the next message";
  showDefaults({});
}

async function offerModels({ key, model }) {
  const models = await fetchModels(key);
  if (models.length === 0) throw new Error("The server has no model that chats.");
  const chosen = models.find(({ id }) => id === model) ?? models.find(({ status }) => status.value === "loaded");
  picker.replaceChildren(...models.map(({ id }) => element("option", { value: id, selected: id === chosen?.id }, id)));
  picker.onchange = () => {
    rememberModel(picker.value);
    describePicked();
  };
  showName("");
  describePicked();
}

export async function connect() {
  const settings = readSettings();
  try {
    const properties = await fetchProperties(settings.key);
    if (properties.role === "router") return await offerModels(settings);
    showName(properties.model_alias);
    showDetails(properties);
  } catch (error) {
    if (error.status === 401) {
      showName(settings.key ? "The API key is wrong" : "An API key is needed");
      askForKey();
    } else {
      showName(error.message); // Such as "Loading model".
      setTimeout(connect, RETRY_MS);
    }
  }
}
