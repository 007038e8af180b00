// Starts the page, and says in its header which model the server has.

import { fetchProperties } from "./api.js";
import { initChat } from "./chat.js";
import { byId } from "./dom.js";
import { askForKey, initSettings, readSettings, showDefaults } from "./settings.js";
import { initSidebar, save } from "./sidebar.js";

const RETRY_MS = 1000;

function showModel(name, details = "") {
  byId("model").textContent = name;
  byId("model-details").textContent = details;
}

async function connect() {
  const { key } = readSettings();
  try {
    const { model_alias: name, model_ftype: quant, default_generation_settings: defaults } = await fetchProperties(key);
    showModel(name, `${quant} · context of ${defaults.n_ctx.toLocaleString("en")} tokens`);
    showDefaults(defaults.params);
  } catch (error) {
    if (error.status === 401) {
      showModel(key ? "The API key is wrong" : "An API key is needed");
      askForKey();
    } else {
      showModel(error.message); // Such as "Loading model".
      setTimeout(connect, RETRY_MS);
    }
  }
}

initSettings(connect);
initChat(save);
initSidebar();
connect();
