// How one message looks, and its buttons.

import { renderAttachment, renderRemovable } from "./attachments.js";
import { copyButton, element, fitToText, iconButton, updateChildren } from "./dom.js";
import { renderMarkdown } from "./markdown.js";
import { renderToken } from "./tokens.js";

const shaded = new WeakSet(); // The messages that are shown as tokens.

function describeWork({ model, timings, progress, finish, error }, isLive) {
  if (isLive && progress) return `Reading the prompt: ${progress.processed} of ${progress.total} tokens`;
  const facts = model && !isLive ? [model] : [];
  if (timings?.predicted_n) {
    facts.push(`${timings.predicted_n} tokens`, `${timings.predicted_per_second?.toFixed(1)} tokens/s`);
    facts.push(`${timings.cache_n} of ${timings.cache_n + timings.prompt_n} prompt tokens cached`);
  }
  if (finish === "length") facts.push("reached the length limit");
  if (!isLive && !finish && !error) facts.push("stopped");
  return facts.join(" · ") || (isLive ? "Waiting…" : "");
}

/** Puts an editor in the article's place until the user is done. */
function edit(article, message, saveLabel, onSave) {
  const text = element("textarea", { value: message.content, ariaLabel: "Edited message" });
  const close = () => editor.replaceWith(article);
  const cancel = element("button", { type: "button", onclick: close }, "Cancel");
  const buttons = element("footer", {}, cancel, element("button", { className: "primary" }, saveLabel));
  const tray = element("div", { className: "attachments" });
  const editor = element("form", { className: "editor" }, tray, text, buttons);
  // A picture that the server refuses would otherwise fail every later message.
  let kept;
  const keep = (attachments) => {
    kept = attachments;
    text.required = kept.length === 0;
    tray.replaceChildren(...renderRemovable(kept, keep));
  };
  keep(message.attachments ?? []);
  text.oninput = () => fitToText(text);
  text.onkeydown = ({ key }) => key === "Escape" && close();
  editor.onsubmit = (event) => {
    event.preventDefault();
    onSave(text.value, kept);
  };
  article.replaceWith(editor);
  fitToText(text);
  text.focus();
}

function commonButtons(article, message, saveLabel, onEdit) {
  return [
    copyButton("Copy", () => message.content),
    iconButton("edit", "Edit", () => edit(article, message, saveLabel, onEdit)),
  ];
}

export function userMessage(message, onEdit) {
  const files = (message.attachments ?? []).map((each) => renderAttachment(each));
  const bubble = message.content && element("div", { className: "bubble" }, message.content);
  const tray = element("div", { className: "attachments" }, files);
  const article = element("article", { className: "user" }, tray, bubble);
  article.append(element("footer", {}, commonButtons(article, message, "Send, and replace what follows", onEdit)));
  return article;
}

/** Gives the element, and a function that brings it up to date. The last three handlers are optional. */
export function assistantMessage(message, { isLive, onEdit, onRegenerate, onContinue, onDrop }) {
  const summary = element("summary");
  const thoughts = element("div", { className: "prose" });
  const reasoning = element("details", {}, summary, thoughts);
  const content = element("div", { className: "prose content" });
  const tokens = element("div", { className: "tokens" });
  const drop = onDrop && element("button", { className: "outlined", onclick: onDrop }, "Drop the oldest turns");
  const error = message.error && element("p", { className: "error", role: "alert" }, message.error, drop);
  const work = element("span", { className: "work" });
  const article = element("article", { className: "assistant", ariaBusy: isLive }, reasoning, content, tokens, error);

  const shade = iconButton("shade", "Shade tokens by probability", () => {
    if (!shaded.delete(message)) shaded.add(message);
    update();
  });
  const buttons = isLive ? [] : commonButtons(article, message, "Save", onEdit);
  if (!isLive && onRegenerate) buttons.push(iconButton("again", "Regenerate", onRegenerate));
  if (!isLive && onContinue) buttons.push(iconButton("continue", "Continue", onContinue));
  article.append(element("footer", {}, buttons, shade, work));

  let wasThinking = false;
  let nThoughtsShown = 0;
  function update() {
    const isThinking = isLive && !message.content;
    if (isThinking !== wasThinking) reasoning.open = wasThinking = isThinking;
    summary.textContent = isThinking ? "Thinking…" : "Reasoning";
    tokens.hidden = !shaded.has(message);
    reasoning.hidden = !tokens.hidden || !message.reasoning;
    content.hidden = !tokens.hidden;
    shade.hidden = message.tokens.length === 0;
    shade.ariaPressed = !tokens.hidden;
    work.textContent = describeWork(message, isLive);
    if (nThoughtsShown < message.reasoning.length) updateChildren(thoughts, renderMarkdown(message.reasoning));
    nThoughtsShown = message.reasoning.length;
    updateChildren(content, renderMarkdown(message.content));
    const unseen = tokens.hidden ? [] : message.tokens.slice(tokens.childElementCount);
    for (const token of unseen) tokens.append(renderToken(token));
  }
  update();
  return { article, update };
}
