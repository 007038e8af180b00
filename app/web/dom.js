// Building elements. Strings only ever become text nodes, so nothing that a model writes can be markup.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

/** Children are nodes, strings or arrays of them; false and null ones are left out. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#${name}-icon`);
  return svg;
}

export function iconButton(name, label, onclick) {
  return element("button", { type: "button", title: label, ariaLabel: label, onclick }, icon(name));
}

/** Browsers offer navigator.clipboard only on HTTPS and localhost, and a phone reaches the server by neither. */
function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const source = document.body.appendChild(element("textarea", { value: text, readOnly: true }));
  source.select();
  document.execCommand("copy");
  source.remove();
}

export function copyButton(label, getText) {
  const button = iconButton("copy", label, async () => {
    await copy(getText());
    button.replaceChildren(icon("done"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1200);
  });
  return button;
}

/** Leaves alone the children that are already right, so that a selection survives while a reply streams. */
export function updateChildren(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, i) => {
    if (i >= old.length) parent.append(child);
    else if (!old[i].isEqualNode(child)) old[i].replaceWith(child);
  });
  for (const extra of old.slice(children.length)) extra.remove();
}

export function fitToText(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

/** Makes a button open the file chooser of the input that follows it. */
export function onFilesPicked(buttonId, take) {
  const input = byId(buttonId).nextElementSibling;
  byId(buttonId).onclick = () => input.click();
  input.onchange = () => {
    take([...input.files]);
    input.value = ""; // So that the same file can be picked again.
  };
}

/** A line above the conversation. An empty one hides it. */
export function showNotice(text) {
  byId("notice").textContent = text;
}
