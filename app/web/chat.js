// The open conversation: showing it, and adding to it.

import { byId, fitToText } from "./dom.js";
import { assistantMessage, userMessage } from "./message.js";
import { emptyReply, generate } from "./reply.js";
import { readSettings } from "./settings.js";
import { hideAlternatives } from "./tokens.js";

const scroller = byId("scroller");
const prompt = byId("prompt");

let conversation;
let onChange;
let running = null; // {reply, stopper, update} while a reply streams.

export const openConversation = () => conversation;

/** Follows the text as it grows, unless the user has scrolled up to read. */
function keepingScroll(change) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

function articleFor(message, index) {
  const { messages } = conversation;
  if (message.role === "user") {
    return userMessage(message, (content) => answer([...messages.slice(0, index), { ...message, content }]));
  }
  const isLive = message === running?.reply;
  const { article, update } = assistantMessage(message, {
    isLive,
    onRegenerate: index === messages.length - 1 && (() => answer(messages.slice(0, index))),
    onEdit(content) {
      messages[index] = { ...emptyReply(), content, reasoning: message.reasoning, finish: "edited" };
      onChange(conversation);
      renderMessage(index);
    },
  });
  if (isLive) running.update = update;
  return article;
}

function renderMessage(index) {
  keepingScroll(() => byId("messages").children[index].replaceWith(articleFor(conversation.messages[index], index)));
}

function renderAll() {
  hideAlternatives();
  byId("messages").replaceChildren(...conversation.messages.map(articleFor));
  scroller.scrollTop = scroller.scrollHeight;
}

function setRunning(run) {
  running = run;
  byId("send").hidden = run !== null;
  byId("stop").hidden = run === null;
}

/** Ends the reply that is streaming, if one is, and keeps what it has. */
function stop() {
  if (!running) return;
  running.stopper.abort();
  setRunning(null);
  onChange(conversation);
  renderMessage(conversation.messages.length - 1);
}

/** Makes `history` the conversation, and streams the reply to it. */
async function answer(history) {
  stop();
  const run = { reply: emptyReply(), stopper: new AbortController() };
  setRunning(run);
  conversation.messages = [...history, run.reply];
  onChange(conversation);
  renderAll();
  let frame;
  await generate(run.reply, history, readSettings(), run.stopper.signal, () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => running === run && keepingScroll(run.update));
  });
  if (running === run) stop();
}

function send(event) {
  event.preventDefault();
  if (running || !prompt.value.trim()) return;
  answer([...conversation.messages, { role: "user", content: prompt.value }]);
  prompt.value = "";
  fitToText(prompt);
}

export function show(another) {
  stop();
  conversation = another;
  renderAll();
}

/** `save` is given the conversation whenever it has changed. */
export function initChat(save) {
  onChange = save;
  byId("composer").onsubmit = send;
  byId("stop").onclick = stop;
  scroller.onscroll = hideAlternatives;
  addEventListener("pagehide", stop);
  prompt.oninput = () => fitToText(prompt);
  // A phone's keyboard has no Shift+Enter, so there Enter begins a new line.
  const isTouch = matchMedia("(pointer: coarse)").matches;
  prompt.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !isTouch) send(event);
  };
}
