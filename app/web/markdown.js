// The blocks of Markdown that models write. Any beginning of a text renders, so a reply can be shown as it streams.
// HTML is not part of this dialect: it stays text.

import { renderCode } from "./code.js";
import { element } from "./dom.js";
import { renderInline } from "./inline.js";

const MAX_DEPTH = 16; // Of lists and quotes. Deeper ones stay text.

const FENCE = /^( *)(`{3,}(?!.*`)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;

const isBlank = (line) => line.trim() === "";
const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, width) => line.slice(Math.min(width, indentOf(line)));

/** Lines that have not been read yet. */
class Lines {
  constructor(lines) {
    this.lines = lines;
    this.index = 0;
  }

  get hasMore() {
    return this.index < this.lines.length;
  }

  peek(ahead = 0) {
    return this.lines[this.index + ahead] ?? "";
  }

  take() {
    return this.lines[this.index++];
  }

  takeWhile(belongs) {
    const taken = [];
    while (this.hasMore && belongs(this.peek())) taken.push(this.take());
    return taken;
  }
}

function readCode(lines) {
  const [, indent, fence, language] = FENCE.exec(lines.take());
  const body = lines.takeWhile((line) => !(line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim())));
  lines.take();
  return renderCode(body.map((line) => outdent(line, indent.length)).join("\n"), language);
}

function readHeading(lines) {
  const [, hashes, text] = HEADING.exec(lines.take());
  return element(`h${hashes.length}`, {}, renderInline(text));
}

function readRule(lines) {
  lines.take();
  return element("hr");
}

function readQuote(lines, depth) {
  const inner = lines.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
  return element("blockquote", {}, readBlocks(inner, depth + 1));
}

/** An item owns the lines that are indented further than its marker. */
function readList(lines, depth) {
  const [, , start] = ITEM.exec(lines.peek());
  const list = start ? element("ol", { start }) : element("ul");
  for (let item; (item = ITEM.exec(lines.peek())) && !item[2] === !start && !RULE.test(lines.peek()); ) {
    const [marker, indent] = item;
    const first = lines.take().slice(marker.length);
    const rest = lines.takeWhile((line) => isBlank(line) || indentOf(line) > indent.length);
    const inner = [first, ...rest.map((line) => outdent(line, marker.length))];
    list.append(element("li", {}, readBlocks(inner, depth + 1)));
  }
  return list;
}

function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return cells.split(/(?<!\\)\|/).map((cell) => cell.trim());
}

function alignmentOf(rule) {
  if (!rule.endsWith(":")) return "";
  return rule.startsWith(":") ? "center" : "right";
}

function readTable(lines) {
  const head = lines.take();
  const alignments = cellsOf(lines.take()).map(alignmentOf);
  const cell = (tag, text, column) => element(tag, { className: alignments[column] ?? "" }, renderInline(text));
  const row = (tag, line) => element("tr", {}, cellsOf(line).map((text, column) => cell(tag, text, column)));
  const body = lines.takeWhile((line) => line.includes("|")).map((line) => row("td", line));
  return element("div", { className: "table" }, element("table", {}, row("th", head), body));
}

/** The reader for the block that begins at the next line, unless that is a paragraph. */
function readerFor(lines, depth) {
  const line = lines.peek();
  if (FENCE.test(line)) return readCode;
  if (HEADING.test(line)) return readHeading;
  if (RULE.test(line)) return readRule;
  if (QUOTE.test(line) && depth < MAX_DEPTH) return readQuote;
  if (ITEM.test(line) && depth < MAX_DEPTH) return readList;
  if (line.includes("|") && TABLE_RULE.test(lines.peek(1))) return readTable;
  return null;
}

function readParagraph(lines, depth) {
  const text = lines.takeWhile((line) => !isBlank(line) && !readerFor(lines, depth)).join("\n");
  return element("p", {}, renderInline(text));
}

function readBlocks(textLines, depth) {
  const lines = new Lines(textLines);
  const blocks = [];
  for (lines.takeWhile(isBlank); lines.hasMore; lines.takeWhile(isBlank)) {
    blocks.push((readerFor(lines, depth) ?? readParagraph)(lines, depth));
  }
  return blocks;
}

/** Gives an element for each block. */
export function renderMarkdown(text) {
  return readBlocks(text.split(/\r?\n/), 0);
}
