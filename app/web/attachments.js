// Files that go with a message. An attachment is {name, text}, or for a picture {name, url} with a data: URL.

import { byId, element, iconButton, onFilesPicked, showNotice } from "./dom.js";

const MAX_BYTES = 20 << 20;
const PICTURE_TYPES = ["image/jpeg", "image/png", "image/webp", "image/gif"];

let waiting = []; // For the next message.
let reading = Promise.resolve(); // Files are read in turn, so that they keep their order.

/** Takes UTF-8, and UTF-16 with a byte order mark, as Windows saves it. */
export async function textOf(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()] ?? "utf-8";
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    if (!text.includes("\0")) return text.replace(/\r\n?/g, "\n").replace(/\n$/, "");
  } catch {
    // The message below covers it.
  }
  throw new Error("it is not text in UTF-8.");
}

function urlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(reader.result),
      onerror: () => reject(reader.error),
    });
    reader.readAsDataURL(file);
  });
}

async function attachmentOf(file) {
  if (file.size > MAX_BYTES) throw new Error(`it is larger than ${MAX_BYTES >> 20} MiB.`);
  if (PICTURE_TYPES.includes(file.type)) return { name: file.name, url: await urlOf(file) };
  if (/^image\/(?!svg)/.test(file.type)) throw new Error("a picture must be JPEG, PNG, WebP or GIF.");
  return { name: file.name, text: await textOf(file) };
}

/** `onRemove` is optional. */
export function renderAttachment({ name, url }, onRemove) {
  const face = url ? element("img", { src: url, alt: name }) : element("span", {}, name);
  const remove = onRemove && iconButton("close", `Remove ${name}`, onRemove);
  return element("div", { className: "attachment", title: name }, face, remove);
}

/** `onChange` gets those that are left when one is removed. */
export function renderRemovable(attachments, onChange) {
  const without = (unwanted) => () => onChange(attachments.filter((other) => other !== unwanted));
  return attachments.map((each) => renderAttachment(each, without(each)));
}

function setWaiting(attachments) {
  waiting = attachments;
  byId("attachments").replaceChildren(...renderRemovable(waiting, setWaiting));
}

function attach(files) {
  showNotice("");
  for (const file of files) {
    reading = reading
      .then(() => attachmentOf(file))
      .then((attachment) => setWaiting([...waiting, attachment]))
      .catch((error) => showNotice(`${file.name} cannot be attached: ${error.message}`));
  }
}

export async function takeAttachments() {
  await reading;
  const taken = waiting;
  setWaiting([]);
  return taken;
}

/** A message's content as the server takes it. */
export function contentOf({ content, attachments }) {
  if (!attachments?.length) return content;
  const parts = attachments.map(({ name, text, url }) =>
    url ? { type: "image_url", image_url: { url } } : { type: "text", text: `${name}:\n\n${text}\n` },
  );
  return content ? [...parts, { type: "text", text: content }] : parts;
}

export function initAttachments() {
  onFilesPicked("attach", attach);
  // Cells copied from a spreadsheet come as text and as a picture of it.
  addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach(files);
  });
  for (const type of ["dragover", "drop"]) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (type === "drop") attach(event.dataTransfer.files);
    });
  }
}
