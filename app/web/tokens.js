// A reply's tokens, shaded by how unlikely the model found each, with the alternatives under the pointer.

import { byId, element } from "./dom.js";

const tooltip = byId("alternatives");

const percent = (probability) => `${(100 * probability).toPrecision(3)}%`.replace(/.*e-.*|^0\.00.*/, "<0.01%");
const visible = (text) => text.replaceAll(" ", "␣").replaceAll("\n", "↵").replaceAll("\t", "⇥");

function alternativeRow({ text, probability, isChosen }) {
  const cells = [element("code", {}, visible(text)), element("span", {}, percent(probability))];
  const row = element("div", { className: isChosen ? "chosen" : "" }, cells);
  row.style.setProperty("--probability", probability);
  return row;
}

function showAlternatives(token, span) {
  const isListed = token.alternatives.some(({ isChosen }) => isChosen);
  const rows = isListed ? token.alternatives : [...token.alternatives, { ...token, isChosen: true }];
  tooltip.replaceChildren(...rows.map(alternativeRow));
  tooltip.hidden = false;
  const { left, top, bottom } = span.getBoundingClientRect();
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const gap = 6;
  tooltip.style.left = `${Math.min(left, innerWidth - width - gap)}px`;
  tooltip.style.top = `${bottom + gap + height < innerHeight ? bottom + gap : top - gap - height}px`;
}

export function hideAlternatives() {
  tooltip.hidden = true;
}

export function renderToken(token) {
  const span = element("span", { onmouseleave: hideAlternatives }, token.text);
  span.onmouseenter = span.onclick = () => showAlternatives(token, span);
  span.style.setProperty("--probability", token.probability);
  return span;
}
