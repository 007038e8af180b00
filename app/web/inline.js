// Markdown within a line: code, links and emphasis.

import { element } from "./dom.js";

// Spans are bounded, because a search for each unclosed marker's end would take quadratic time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[\\`*_#|~<>$.!+-])/, // Not brackets, so that TeX stays readable.
    /(?<!`)(?<ticks>`{1,3})(?<code>[^`].{0,2000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]{1,500})\]\((?<target>(?:[^\s()]|\([^\s()]*\)){1,2000})(?: "[^"]*")?\)/,
    /(?<url>https?:\/\/[^\s<>`]*[^\s<>`.,:;!?'"*)\]])/,
    /(?<stars>\*{2,3})(?<starred>[^\s*].{0,2000}?)(?<!\s)\k<stars>(?!\*)/,
    /(?<![\w*])\*(?<slanted>[^\s*].{0,2000}?)(?<![\s*])\*(?![\w*])/, // Not within a word, where it multiplies.
    /(?<!\w)(?<bars>_{1,3})(?<barred>[^\s_].{0,2000}?)(?<!\s)\k<bars>(?!\w)/,
    /~~(?<struck>[^\s~].{0,2000}?)~~/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "gs",
);

/** An image is a link too, so that a model cannot make the page fetch anything. */
function link(target, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return null;
  return element("a", { href: target, title: target, target: "_blank", rel: "noopener noreferrer" }, children);
}

function emphasis(marker, children) {
  if (marker.length === 1) return element("em", {}, children);
  return element("strong", {}, marker.length === 3 ? element("em", {}, children) : children);
}

function renderSpan({ escaped, code, label, target, url, stars, starred, slanted, bars, barred, struck }) {
  if (escaped) return escaped;
  if (code) return element("code", {}, code);
  if (label) return link(target, label.includes("://") ? label : renderInline(label)); // No link within a link.
  if (url) return link(url, url);
  if (struck) return element("del", {}, renderInline(struck));
  return emphasis(stars ?? bars ?? "*", renderInline(starred ?? barred ?? slanted));
}

/** Gives nodes and strings. */
export function renderInline(text) {
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    pieces.push(text.slice(end, match.index), renderSpan(match.groups) ?? match[0]);
    end = match.index + match[0].length;
  }
  return [...pieces, text.slice(end)];
}
