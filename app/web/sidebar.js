// The list of saved conversations. On a narrow screen it is a drawer.

import { isAnswering, openConversation, show } from "./chat.js";
import { byId, element, iconButton, onFilesPicked, showNotice } from "./dom.js";
import * as store from "./store.js";
import { exportConversations, importConversations } from "./transfer.js";

let conversations = []; // Newest first.

const setDrawer = (isOpen) => document.body.classList.toggle("drawer-open", isOpen);
const reportFailure = (error) => showNotice(`Conversations cannot be saved: ${error.message}`);

function titleOf({ title, messages: [{ content, attachments }] }) {
  return title || content.trim().slice(0, 80) || attachments?.[0]?.name || "Untitled";
}

function mentions(conversation, words) {
  if (words.length === 0) return true;
  const files = conversation.messages.flatMap(({ attachments }) => attachments ?? []);
  const texts = [...conversation.messages.map(({ content }) => content), ...files.flatMap((f) => [f.name, f.text])];
  const whole = [conversation.title, ...texts].join("\n").toLowerCase();
  return words.every((word) => whole.includes(word));
}

/** So that a reload comes back to it. */
const putInAddress = ({ id }) => history.replaceState(null, "", `#${id}`);

function open(conversation) {
  show(conversation);
  putInAddress(conversation);
  setDrawer(false);
  render();
}

function remove(conversation) {
  if (!confirm(`Delete “${titleOf(conversation)}”?`)) return;
  if (conversation === openConversation()) open(store.newConversation());
  conversations = conversations.filter((other) => other !== conversation);
  store.deleteConversation(conversation).catch(reportFailure);
  render();
}

function rename(conversation) {
  const title = prompt("Rename the conversation", titleOf(conversation));
  if (title === null) return;
  conversation.title = title.trim();
  store.saveConversation(conversation).catch(reportFailure);
  render();
}

/** A copy that is out of date would overwrite the other tab's turns when it is next saved. */
function takeChange(id, changed) {
  const shown = openConversation();
  if (shown.id === id && isAnswering()) {
    shown.id = store.newId(); // Both tabs have added to it, so it becomes two.
    putInAddress(shown);
    save(shown);
  }
  conversations = [...conversations.filter((other) => other.id !== id), changed ?? []].flat().sort(store.newestFirst);
  if (shown.id === id) open(changed ?? store.newConversation());
  else render();
}

async function importFile([file]) {
  try {
    const added = await importConversations(file, conversations);
    await Promise.all(added.map(store.saveConversation));
    conversations = [...conversations, ...added].sort(store.newestFirst);
    showNotice(added.length ? `Conversations imported: ${added.length}.` : `All of ${file.name} is here already.`);
    render();
  } catch (error) {
    showNotice(`${file.name} cannot be imported: ${error.message}`);
  }
}

function rowFor(conversation) {
  return element(
    "li",
    { ariaCurrent: conversation === openConversation() },
    element("button", { onclick: () => open(conversation) }, titleOf(conversation)),
    iconButton("edit", "Rename conversation", () => rename(conversation)),
    iconButton("export", "Export conversation", () => exportConversations([conversation], titleOf(conversation))),
    iconButton("delete", "Delete conversation", () => remove(conversation)),
  );
}

function render() {
  const words = byId("search").value.toLowerCase().match(/\S+/g) ?? [];
  byId("conversations").replaceChildren(...conversations.filter((each) => mentions(each, words)).map(rowFor));
}

export function save(conversation) {
  conversation.updated = Date.now();
  conversations = [conversation, ...conversations.filter((other) => other !== conversation)];
  store.saveConversation(conversation).catch(reportFailure);
  render();
}

export async function initSidebar() {
  byId("menu").onclick = () => setDrawer(true);
  byId("backdrop").onclick = () => setDrawer(false);
  byId("new").onclick = () => {
    open(store.newConversation());
    byId("prompt").focus();
  };
  byId("search").oninput = render;
  byId("export").onclick = () => exportConversations(conversations, "cria conversations");
  onFilesPicked("import", importFile);
  const wanted = location.hash.slice(1);
  open(store.newConversation());
  try {
    const saved = await store.loadConversations();
    conversations.push(...saved.conversations);
    if (saved.nUnreadable) showNotice(`Not shown: ${saved.nUnreadable} saved by a newer version of cria.`);
  } catch (error) {
    reportFailure(error);
  }
  store.onChangeElsewhere(takeChange);
  const found = conversations.find(({ id }) => id === wanted);
  if (found) open(found);
  else render(); // Opening the new one again would stop a reply that has begun meanwhile.
}
