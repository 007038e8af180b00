// The open conversation: showing it, and adding to it.

import { takeAttachments } from "./attachments.js";
import { byId, fitToText, showNotice } from "./dom.js";
import { assistantMessage, userMessage } from "./message.js";
import { describePicked, pickedModel } from "./models.js";
import { emptyReply, firstTurnWithin, generate, hasText } from "./reply.js";
import { readSettings } from "./settings.js";
import { hideAlternatives } from "./tokens.js";

const scroller = byId("scroller");
const prompt = byId("prompt");

let conversation;
let onChange;
let running = null; // {reply, stopper, update} while a reply streams.

export const openConversation = () => conversation;
export const isAnswering = () => running !== null;

const nDropped = () => conversation.nDropped ?? 0;
const currentSettings = () => ({ ...readSettings(), model: pickedModel() });

function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
}

/** Follows the text as it grows, unless the user has scrolled up to read. */
function keepingScroll(change) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (wasAtEnd) scrollToEnd();
}

/** Frees half of the context where it can, since each drop makes the model read the rest again. */
async function dropOldTurns(reply) {
  const { messages } = conversation;
  const sent = messages.slice(nDropped(), hasText(reply) ? undefined : -1);
  const first = nDropped() + (await firstTurnWithin(sent, reply.fullContext / 2, currentSettings()));
  if (messages !== conversation.messages) return; // The user has moved on meanwhile.
  conversation.nDropped = first;
  answer(messages.slice(0, -1), reply);
}

function restoreOldTurns() {
  conversation.nDropped = 0;
  onChange(conversation);
  renderAll();
}

function replyArticle(message, index) {
  const { messages } = conversation;
  const [isLive, isLast] = [message === running?.reply, index === messages.length - 1];
  const isUnfinished = hasText(message) && message.finish !== "stop";
  const { article, update } = assistantMessage(message, {
    isLive,
    onRegenerate: isLast && (() => answer(messages.slice(0, index))),
    onContinue: isLast && isUnfinished && (() => answer(messages.slice(0, index), message)),
    onDrop: isLast && message.fullContext && index - 1 > nDropped() && (() => dropOldTurns(message)),
    onEdit(content) {
      messages[index] = { ...emptyReply(), content, reasoning: message.reasoning, finish: "edited" };
      onChange(conversation);
      renderMessage(index);
    },
  });
  if (isLive) running.update = update;
  return article;
}

function articleFor(message, index) {
  const resend = (content, attachments) =>
    answer([...conversation.messages.slice(0, index), { ...message, content, attachments }]);
  const article = message.role === "user" ? userMessage(message, resend) : replyArticle(message, index);
  article.classList.toggle("dropped", index < nDropped());
  return article;
}

function renderMessage(index) {
  keepingScroll(() => byId("messages").children[index].replaceWith(articleFor(conversation.messages[index], index)));
}

function renderAll() {
  hideAlternatives();
  byId("dropped").hidden = nDropped() === 0;
  byId("messages").replaceChildren(...conversation.messages.map(articleFor));
  scrollToEnd();
  for (const picture of byId("messages").querySelectorAll("img")) picture.onload = scrollToEnd; // It had no height yet.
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

/** Makes `history` the conversation, and streams the reply to it. A `reply` that has text is continued. */
async function answer(history, reply = emptyReply()) {
  stop();
  const run = { reply, stopper: new AbortController() };
  setRunning(run);
  conversation.messages = [...history, reply];
  if (nDropped() >= history.length) conversation.nDropped = 0; // A dropped message has been edited.
  let frame;
  const ending = generate(reply, history.slice(nDropped()), currentSettings(), run.stopper.signal, () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => running === run && keepingScroll(run.update));
  });
  onChange(conversation);
  renderAll();
  await ending;
  if (running === run) stop();
  describePicked();
}

async function send(event) {
  event.preventDefault();
  if (running) return;
  showNotice("");
  const attachments = await takeAttachments();
  if (running || (!prompt.value.trim() && attachments.length === 0)) return;
  answer([...conversation.messages, { role: "user", content: prompt.value, attachments }]);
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
  byId("restore").onclick = restoreOldTurns;
  scroller.onscroll = hideAlternatives;
  addEventListener("pagehide", stop);
  prompt.oninput = () => fitToText(prompt);
  // A phone's keyboard has no Shift+Enter, so there Enter begins a new line.
  const isTouch = matchMedia("(pointer: coarse)").matches;
  prompt.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !isTouch) send(event);
  };
}
