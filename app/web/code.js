// A block of code, coloured by what most languages have in common.

import { copyButton, element } from "./dom.js";

const PLAIN = /^(|text|txt|plain|plaintext|markdown|md|output|console|diff|csv)$/i;
const HASH_COMMENTS = /^(py|python3?|sh|bash|zsh|shell|rb|ruby|perl|r|julia|ya?ml|toml|make(file)?|cmake|dockerfile)$/i;
const DASH_COMMENTS = /^(sql|lua|haskell)$/i;

const KEYWORDS = `and as async await bool break case catch char class const continue def default defer do done double
  elif else end enum except export extends false False fi finally float fn for from func function if impl import in
  include int interface is lambda let match mut new nil None not null NULL or package pass private pub public raise
  return self static struct switch then this throw true True try type typedef use var void while with yield`;

function commentOf(language) {
  if (HASH_COMMENTS.test(language)) return /(?<!\S)#.*/;
  return DASH_COMMENTS.test(language) ? /--.*/ : /(?<!:)\/\/.*|\/\*[^]*?(?:\*\/|$)/;
}

/** Each group's name is the class of what it matches. */
function patternFor(language) {
  const kinds = {
    comment: commentOf(language),
    string: /"""[^]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"|(?<![&<])'(?:\\.|[^'\\\n])*'|`[^`]*`/,
    number: /\b\d[\w.]*/,
    keyword: new RegExp(`\\b(?:${KEYWORDS.split(/\s+/).join("|")})\\b`),
    call: /\b\w+(?=\()/,
  };
  const groups = Object.entries(kinds).map(([kind, { source }]) => `(?<${kind}>${source})`);
  return new RegExp(groups.join("|"), "g");
}

function highlight(code, language) {
  const pieces = [];
  let end = 0;
  for (const { 0: text, index, groups } of code.matchAll(patternFor(language))) {
    const className = Object.keys(groups).find((kind) => groups[kind]);
    pieces.push(code.slice(end, index), element("span", { className }, text));
    end = index + text.length;
  }
  return [...pieces, code.slice(end)];
}

export function renderCode(code, language) {
  const caption = element("figcaption", {}, element("span", {}, language), copyButton("Copy code", () => code));
  const body = element("code", {}, PLAIN.test(language) ? code : highlight(code, language));
  return element("figure", {}, caption, element("pre", {}, body));
}
