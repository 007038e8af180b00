// The list of saved conversations. On a narrow screen it is a drawer.

import { openConversation, show } from "./chat.js";
import { byId, element, iconButton, showNotice } from "./dom.js";
import { deleteConversation, loadConversations, newConversation, saveConversation } from "./store.js";

let conversations = []; // Newest first.

const setDrawer = (isOpen) => document.body.classList.toggle("drawer-open", isOpen);
const titleOf = ({ messages }) => messages[0].content.trim().slice(0, 80);
const reportFailure = (error) => showNotice(`Conversations cannot be saved: ${error.message}`);

function open(conversation) {
  show(conversation);
  history.replaceState(null, "", `#${conversation.id}`); // So that a reload comes back to it.
  setDrawer(false);
  render();
}

function remove(conversation) {
  if (!confirm(`Delete “${titleOf(conversation)}”?`)) return;
  if (conversation === openConversation()) open(newConversation());
  conversations = conversations.filter((other) => other !== conversation);
  deleteConversation(conversation).catch(reportFailure);
  render();
}

function render() {
  const rows = conversations.map((conversation) =>
    element(
      "li",
      { ariaCurrent: conversation === openConversation() },
      element("button", { onclick: () => open(conversation) }, titleOf(conversation)),
      iconButton("delete", "Delete conversation", () => remove(conversation)),
    ),
  );
  byId("conversations").replaceChildren(...rows);
}

export function save(conversation) {
  conversations = [conversation, ...conversations.filter((other) => other !== conversation)];
  saveConversation(conversation).catch(reportFailure);
  render();
}

export async function initSidebar() {
  byId("menu").onclick = () => setDrawer(true);
  byId("backdrop").onclick = () => setDrawer(false);
  byId("new").onclick = () => {
    open(newConversation());
    byId("prompt").focus();
  };
  const wanted = location.hash.slice(1);
  open(newConversation());
  try {
    const saved = await loadConversations();
    conversations.push(...saved.conversations);
    if (saved.nUnreadable) showNotice(`Not shown: ${saved.nUnreadable} saved by a newer version of cria.`);
  } catch (error) {
    reportFailure(error);
  }
  open(conversations.find(({ id }) => id === wanted) ?? openConversation());
}
